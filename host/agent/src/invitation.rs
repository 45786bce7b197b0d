//! An invitation as one word: where the cluster is, how to know it, and the secret that admits.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use serde::{Deserialize, Serialize};
use shoal_model::Digest;
use shoal_node::{JoinRequest, Welcome};
use shoal_runtime::tls_crypto;

use crate::pki::client_builder;

const PREFIX: &str = "shoal-join-";

#[derive(Debug)]
pub(crate) struct Ticket {
    /// The digest of the CA's certificate.
    pub(crate) ca: Digest,
    pub(crate) secret: String,
    pub(crate) addresses: Vec<String>,
}

/// The body of `POST /api/v1/join`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub(crate) secret: String,
    /// Made from the applicant's private key, so that only it can repeat its own application.
    pub(crate) receipt: String,
    pub(crate) member: JoinRequest,
    /// Those that its release speaks with peers.
    #[serde(default)]
    pub(crate) protocols: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Acceptance {
    pub(crate) ca_cert: String,
    pub(crate) ca_key: String,
    pub(crate) welcome: Welcome,
}

impl Ticket {
    pub(crate) fn encode(&self) -> String {
        let text = format!("{} {} {}", self.ca.hex(), self.secret, self.addresses.join(" "));
        // The checksum keeps a slip in copying from becoming another address to dial.
        format!(
            "{PREFIX}{}",
            BASE64_URL_SAFE_NO_PAD.encode([&Digest::of(&text).0[..4], text.as_bytes()].concat())
        )
    }

    pub(crate) fn decode(token: &str) -> Result<Self> {
        let read = || {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(token.trim().strip_prefix(PREFIX)?).ok()?;
            let (_, text) = bytes
                .split_at_checked(4)
                .filter(|(sum, text)| Digest::of(text).0.starts_with(sum))?;
            let mut words = std::str::from_utf8(text).ok()?.split(' ').map(str::to_owned);
            Some(Self {
                ca: words.next()?.parse().ok()?,
                secret: words.next()?,
                addresses: words.collect(),
            })
        };
        read().ok_or_else(|| anyhow!("that is not an invitation, or not all of one; give the line that `shoal invite` printed"))
    }

    /// Trusts only the invitation's cluster, so that the secret goes nowhere else.
    pub(crate) fn tls_config(&self) -> Result<ClientConfig> {
        let verifier = PinnedCa {
            digest: self.ca,
            algorithms: tls_crypto().signature_verification_algorithms,
        };
        Ok(client_builder()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

/// Accepts any server that was signed by the CA with this digest, which the server must send.
#[derive(Debug)]
struct PinnedCa {
    digest: Digest,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for PinnedCa {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let ca = others
            .iter()
            .find(|cert| Digest::of(cert) == self.digest)
            .ok_or(CertificateError::UnknownIssuer)?;
        let mut roots = RootCertStore::empty();
        roots.add(ca.clone())?;
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(server)?,
            &roots,
            &[],
            now,
            self.algorithms.all,
        )?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, cert, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, cert, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
