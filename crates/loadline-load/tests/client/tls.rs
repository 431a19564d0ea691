use std::sync::Arc;

use http::Method;
use loadline_core::tally::Timing;
use loadline_load::{Network, Reach, Trace};
use loadline_plan::{Connections, HttpVersion, Tls};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer, server::WebPkiClientVerifier};
use tokio_rustls::TlsAcceptor;

use crate::{client, get, request, run, server::*};

type Failure = Box<dyn std::error::Error>;

/// A server for `localhost` under a new private CA, and settings that trust it and hold a client certificate.
async fn private_server(protocols: &[&str], wants_client: bool) -> Result<(String, Tls), Failure> {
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
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let server = listen(move |stream, _| {
        let accepting = acceptor.accept(stream);
        async move {
            if let Ok(stream) = accepting.await {
                describe(stream).await;
            }
        }
    });
    let [ca, certificate, key] =
        [authority.pem(), certificate.pem(), key.serialize_pem()].map(|pem| Some(pem.into_bytes()));
    Ok((format!("https://localhost:{}/", server.await.address.port()), Tls { insecure: false, ca, certificate, key }))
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
