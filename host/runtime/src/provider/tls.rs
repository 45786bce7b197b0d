//! What a provider's HTTP client trusts, and how it proves itself.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::Tls;

/// The cryptography for all of the agent's TLS.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is far smaller than aws-lc"
)]
pub fn tls_crypto() -> Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // Put P-384 last: in ring it takes milliseconds, which every command and link would pay.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(rustls::crypto::CryptoProvider { kx_groups, ..default_provider() })
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let read = || CertificateDer::pem_file_iter(path)?.collect::<Result<Vec<_>, _>>();
    let found = read().with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

pub(super) fn client_config(tls: &Tls) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(tls_crypto());
    let builder = builder.with_safe_default_protocol_versions()?;
    let mut roots = RootCertStore::empty();
    let builder = match &tls.ca {
        Some(path) => {
            let given = read_certificates(path)?;
            roots.add_parsable_certificates(given.clone());
            let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), tls_crypto());
            let unusable = || format!("{} holds no certificate that can be used", path.display());
            let verifier = CaFileVerifier { given, chains: chains.build().with_context(unusable)? };
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
        None => {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            builder.with_root_certificates(roots)
        }
    };
    let (Some(cert), Some(key)) = (&tls.cert, &tls.key) else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read {}", key.display()))?;
    Ok(builder.with_client_auth_cert(read_certificates(cert)?, key)?)
}

/// Accepts a certificate that is in `tls.ca`, or was issued by one there.
///
/// `openssl req -x509` marks a self-signed certificate as a CA. OpenSSL's clients let a server
/// present that as its own, and the Web PKI's rules do not.
#[derive(Debug)]
struct CaFileVerifier {
    given: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for CaFileVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.given.contains(own) {
            return self.chains.verify_server_cert(own, intermediates, name, ocsp, now);
        }
        let parsed = x509_parser::parse_x509_certificate(own);
        let (_, parsed) = parsed.map_err(|_| CertificateError::BadEncoding)?;
        let (validity, now) = (parsed.validity(), now.as_secs().cast_signed());
        if now < validity.not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        } else if now > validity.not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
