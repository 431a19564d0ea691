use std::{future::pending, sync::Arc};

use http::Method;
use loadline_core::tally::Timing;
use loadline_net::{Connections, HttpVersion, Network, Reach, Request, Tls, Trace};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{
    CipherSuite, NamedGroup, RootCertStore, ServerConfig,
    pki_types::PrivateKeyDer,
    server::{Acceptor, WebPkiClientVerifier},
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{Accept, LazyConfigAcceptor, TlsAcceptor};

use crate::{client, fetch, get, request, run, server::*};

type Failure = Box<dyn std::error::Error>;

/// The TLS of `localhost` under a new private CA, and settings that trust it and hold a client certificate.
fn private_tls(protocols: &[&str], wants_client: bool) -> Result<(TlsAcceptor, Tls), Failure> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["localhost".to_owned()])?.signed_by(&key, &authority)?;

    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone())?;
    #[expect(deprecated, reason = "the same provider as the client's")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = match wants_client {
        true => builder
            .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?),
        false => builder.with_no_client_auth(),
    };
    let mut config =
        builder.with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::try_from(key.serialize_der())?)?;
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
    let [ca, certificate, key] =
        [authority.pem(), certificate.pem(), key.serialize_pem()].map(|pem| Some(pem.into_bytes()));
    Ok((TlsAcceptor::from(Arc::new(config)), Tls { insecure: false, ca, certificate, key }))
}

/// Returns the URL. `serve` is given each connection's handshake and its number.
async fn listen_securely<F: Future + 'static>(
    acceptor: TlsAcceptor,
    serve: impl Fn(Accept<TcpStream>, usize) -> F + 'static,
) -> String {
    let server = listen(move |stream, number| serve(acceptor.accept(stream), number)).await;
    format!("https://localhost:{}/", server.address.port())
}

async fn private_server(protocols: &[&str], wants_client: bool) -> Result<(String, Tls), Failure> {
    let (acceptor, tls) = private_tls(protocols, wants_client)?;
    let serve = async |handshake: Accept<_>, _| {
        if let Ok(stream) = handshake.await {
            describe(stream).await;
        }
    };
    Ok((listen_securely(acceptor, serve).await, tls))
}

fn with(tls: Tls) -> Connections {
    Connections { tls, ..Connections::default() }
}

#[test]
fn a_certificate_must_be_trusted_and_match_unless_insecure() {
    run(async {
        let (url, tls) = private_server(&[], false).await.unwrap();
        let (_, stranger) = private_server(&[], false).await.unwrap();
        assert_eq!(get(&client(with(tls.clone())), &url).await.unwrap(), "HTTP/1.1 localhost 0");
        assert_eq!(get(&client(with(stranger)), &url).await.unwrap_err(), "tls");
        assert_eq!(get(&client(with(tls)), &url.replace("localhost", "127.0.0.1")).await.unwrap_err(), "tls");
        assert!(get(&client(with(Tls { insecure: true, ..Tls::default() })), &url).await.is_ok());
    });
}

#[test]
fn a_client_certificate_is_presented_and_the_handshake_is_timed() {
    run(async {
        let (url, tls) = private_server(&[], true).await.unwrap();
        let trace = Trace::default();
        assert_eq!(client(with(tls.clone())).send(&request(Method::GET, &url), &trace).await.unwrap().status(), 200);
        assert!(trace.timings().any(|(timing, _)| timing == Timing::Tls));
        assert!(get(&client(with(Tls { certificate: None, key: None, ..tls })), &url).await.is_err());
    });
}

#[test]
fn alpn_picks_http2_only_when_both_sides_offer_it() {
    run(async {
        for (version, offered, spoken) in [
            (HttpVersion::Negotiate, ["h2", "http/1.1"].as_slice(), "HTTP/2.0"),
            (HttpVersion::Negotiate, &["http/1.1"], "HTTP/1.1"),
            (HttpVersion::Http1, &["h2", "http/1.1"], "HTTP/1.1"),
        ] {
            let (url, tls) = private_server(offered, false).await.unwrap();
            let client = client(Connections { version, ..with(tls) });
            for _ in 0..2 {
                assert_eq!(get(&client, &url).await.unwrap(), format!("{spoken} localhost 0"));
            }
        }
    });
}

#[test]
fn unusable_files_are_refused_before_sending() {
    run(async {
        let (url, tls) = private_server(&[], false).await.unwrap();
        let (_, other) = private_server(&[], false).await.unwrap();
        for (tls, flag) in [
            (Tls { ca: Some(b"not PEM".to_vec()), ..tls.clone() }, "--cacert"),
            (Tls { key: None, ..tls.clone() }, "--key"),
            (Tls { key: other.key, ..tls }, "--key"),
        ] {
            let error = Network::new(with(tls), Reach::Loopback).vet(&url.parse().unwrap()).await.unwrap_err();
            assert!(error.to_string().contains(flag), "{error}");
        }
    });
}

#[test]
fn a_stalled_handshake_holds_up_only_its_own_request() {
    run(async {
        for (offered, spoken) in [("h2", "HTTP/2.0"), ("http/1.1", "HTTP/1.1")] {
            let (acceptor, tls) = private_tls(&[offered], false).unwrap();
            let url = listen_securely(acceptor, async |handshake, number| match number {
                0 => pending().await,
                _ => describe(handshake.await.unwrap()).await,
            })
            .await;
            let client = client(Connections { version: HttpVersion::Negotiate, cap: Some(2), ..with(tls) });
            let others = async { tokio::join!(get(&client, &url), get(&client, &url), get(&client, &url)) };
            tokio::select! {
                biased;
                stalled = get(&client, &url) => panic!("the first connection is never answered: {stalled:?}"),
                replies = others => assert_eq!(Vec::from(<[_; 3]>::from(replies)), vec![Ok(format!("{spoken} localhost 0")); 3]),
            }
        }
    });
}

#[test]
fn the_first_choices_offered_are_a_browsers() {
    run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let first_choices = async {
            let (stream, _) = listener.accept().await.unwrap();
            let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await.unwrap();
            let hello = handshake.client_hello();
            (hello.named_groups().unwrap()[0], hello.cipher_suites()[0])
        };
        let client = client(with(Tls { insecure: true, ..Tls::default() }));
        let (offered, _) = tokio::join!(first_choices, get(&client, &url));
        assert_eq!(offered, (NamedGroup::X25519, CipherSuite::TLS13_AES_128_GCM_SHA256));
    });
}

#[test]
fn bodies_of_every_size_come_back_whole_over_each_protocol() {
    run(async {
        let (acceptor, tls) = private_tls(&["h2", "http/1.1"], false).unwrap();
        let secure = listen_securely(acceptor, async |handshake, _| mirror(handshake.await.unwrap()).await).await;
        let plain = listen(|stream, _| mirror(stream)).await.url;
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(1 << 20).collect();
        for (url, version) in
            [&plain, &secure].into_iter().flat_map(|url| [(url, HttpVersion::Http1), (url, HttpVersion::Http2)])
        {
            let client = client(Connections { version, ..with(tls.clone()) });
            for size in [1 << 20, 1, 300, 4096, 16_385, 49_152, 131_073] {
                let request = Request { body: text[..size].to_owned().into(), ..request(Method::POST, url) };
                let (first, second) = tokio::join!(fetch(&client, &request), fetch(&client, &request));
                assert!(first.unwrap() == text[..size] && second.unwrap() == text[..size], "{size} {version:?} {url}");
            }
        }
    });
}
