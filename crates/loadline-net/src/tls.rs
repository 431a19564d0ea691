//! The TLS client configuration: whom to trust, who we are, and which protocols to offer.

use std::sync::{Arc, LazyLock};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms,
        ring::{self, cipher_suite, kx_group},
        verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};

use crate::{HttpVersion, Tls};

/// The error names the flag at fault and the fix.
pub fn configure(tls: &Tls, version: HttpVersion) -> Result<Arc<ClientConfig>, String> {
    let provider = provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    let builder = if tls.insecure {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    } else {
        builder.with_root_certificates(roots(tls.ca.as_deref())?)
    };
    let mut config = match &tls.certificate {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let chain = certificates("--cert", pem)?;
            let key = PrivateKeyDer::from_pem_slice(tls.key.as_ref().unwrap_or(pem))
                .map_err(|error| format!("no private key for --cert ({error}); give --key an unencrypted PEM key"))?;
            builder.with_client_auth_cert(chain, key).map_err(|error| {
                format!("--cert and --key cannot be used together ({error}); give the certificate's own key")
            })?
        }
    };
    config.alpn_protocols = match version {
        HttpVersion::Http1 => vec![b"http/1.1".into()],
        HttpVersion::Negotiate => vec![b"h2".into(), b"http/1.1".into()],
        HttpVersion::Http2 => vec![b"h2".into()],
    };
    Ok(Arc::new(config))
}

/// Prefers X25519 and AES-128, as browsers do. Servers follow the client's choice, and rustls's own, P-384, would make
/// every handshake several times as costly to the target as its real clients' are.
fn provider() -> CryptoProvider {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs no heavy C build")]
    let mut provider = ring::default_provider();
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let preferred = [
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
    ];
    provider.cipher_suites.sort_by_key(|suite| (suite.tls13().is_none(), !preferred.contains(suite)));
    provider
}

fn roots(ca: Option<&[u8]>) -> Result<RootCertStore, String> {
    /// Reading them is much of start-up, and a run's checks and each of its scenarios need them.
    static SYSTEM: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(pem) => certificates("--cacert", pem)?,
        None => SYSTEM.clone(),
    });
    if roots.is_empty() {
        return Err("there is no usable root certificate; name one with --cacert, or skip verification with -k".into());
    }
    Ok(roots)
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found =
        CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| {
        format!("the {flag} file holds no certificate; give it PEM text, from -----BEGIN CERTIFICATE----- on")
    })
}

/// `-k`: any certificate will do, but the handshake is still checked against it, so its cost stays real.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
