//! The cluster's certificate authority, and the TLS settings made from it.
//!
//! Every member has the CA's key, so any can let a host in, and each signs its own certificate
//! and renews it. A certificate alone makes no peer: its key must be on the member list too.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SigningKey, SubjectPublicKeyInfo,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use shoal_model::Digest;
use shoal_model::life::Secret;
use shoal_node::Seal;
use shoal_runtime::tls_crypto;
use time::{Duration, OffsetDateTime};

/// The ALPN name that tells a peer from an API client, and the version of what follows.
pub(crate) const PEER_PROTOCOL: &[u8] = b"shoal/2";
/// A name that is in every member's certificate, so that peers need not agree on each other's
/// addresses.
pub(crate) const MEMBER_NAME: &str = "member.shoal.invalid";

const CA_LIFE: Duration = Duration::days(50 * 365);
/// How long an agent's certificate lasts. With the backdating, it is within the 825 days that macOS
/// accepts.
const CERTIFICATE_LIFE: Duration = Duration::days(790);
/// How far in the past a certificate's validity starts, for hosts whose clocks are behind.
const BACKDATING: Duration = Duration::days(30);

#[derive(Clone)]
pub(crate) struct Authority {
    pub(crate) cert_pem: String,
    pub(crate) key_pem: String,
    pub(crate) cert: CertificateDer<'static>,
}

/// One agent's TLS settings.
pub(crate) struct TlsConfigs {
    pub(crate) api: Arc<ServerConfig>,
    pub(crate) peer_server: Arc<ServerConfig>,
    /// Agrees on no protocol. It only learns which member dials.
    pub(crate) other_protocol_server: Arc<ServerConfig>,
    pub(crate) peer_client: Arc<ClientConfig>,
    /// Knows members as a peer does, but calls their API.
    pub(crate) api_client: Arc<ClientConfig>,
    pub(crate) expires_at: SystemTime,
}

pub(crate) fn client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(tls_crypto()).with_safe_default_protocol_versions()?)
}

/// Generates a key. It is P-256, since each handshake signs with it, and ring's P-384 is ten times
/// slower.
pub(crate) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(crate) fn digest_of_key(key: &KeyPair) -> Digest {
    Digest::of(key.subject_public_key_info())
}

/// The digest of the key that the other side of a handshake proved it has.
pub(crate) fn digest_of_peer(connection: &rustls::CommonState) -> Option<Digest> {
    let certificate = ParsedCertificate::try_from(connection.peer_certificates()?.first()?).ok()?;
    Some(Digest::of(certificate.subject_public_key_info()))
}

/// Signs with the agent's key, and checks others' signatures. A seal is a public key and its
/// signature, in hex.
pub(crate) struct KeySeal(pub(crate) KeyPair);

impl Seal for KeySeal {
    fn new_secret(&self) -> Secret {
        Secret(new_secret("").expect("the system gave random bytes when the agent started"))
    }

    fn sign(&self, text: &[u8]) -> String {
        // A seal that does not check out only costs its member the introduction.
        let signature = self.0.sign(text).unwrap_or_default();
        [self.0.subject_public_key_info(), signature].map(hex::encode).join(".")
    }

    fn signer(&self, seal: &str, text: &[u8]) -> Option<Digest> {
        let (key, signature) = seal.split_once('.')?;
        let (key, signature) = (hex::decode(key).ok()?, hex::decode(signature).ok()?);
        let parsed = SubjectPublicKeyInfo::from_der(&key).ok()?;
        let mut algorithms = tls_crypto().signature_verification_algorithms.all.iter();
        let is_sound = algorithms
            .any(|one| one.verify_signature(parsed.der_bytes(), text, &signature).is_ok());
        is_sound.then(|| Digest::of(key))
    }
}

/// 256 random bits as text, after a prefix that says what they are for.
pub(crate) fn new_secret(prefix: &str) -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(format!("{prefix}{}", hex::encode(bytes)))
}

fn certificate_params(
    common_name: &str,
    names: Vec<String>,
    life: Duration,
) -> Result<CertificateParams> {
    let (mut params, now) = (CertificateParams::new(names)?, OffsetDateTime::now_utc());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (now - BACKDATING, now + life);
    Ok(params)
}

impl Authority {
    pub(crate) fn generate() -> Result<Self> {
        let key = new_key()?;
        let mut params = certificate_params(
            &format!("shoal CA {}", &digest_of_key(&key).hex()[..8]),
            Vec::new(),
            CA_LIFE,
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Self::from_pem(params.self_signed(&key)?.pem(), key.serialize_pem())
    }

    pub(crate) fn from_pem(cert_pem: String, key_pem: String) -> Result<Self> {
        let cert = CertificateDer::from_pem_slice(cert_pem.as_bytes())
            .context("the CA's certificate is damaged")?;
        Ok(Self { cert_pem, key_pem, cert })
    }

    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&self.cert)
    }

    pub(crate) fn cluster_id(&self) -> String {
        self.digest().hex()[..16].to_owned()
    }

    /// Signs a certificate for an agent's key, good for `names`.
    pub(crate) fn configure(&self, key: &KeyPair, mut names: Vec<String>) -> Result<TlsConfigs> {
        names.push(MEMBER_NAME.into());
        let mut params = certificate_params("shoal agent", names, CERTIFICATE_LIFE)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        params.serial_number = Some(getrandom::u64().map_err(anyhow::Error::msg)?.into());
        let issuer = Issuer::from_ca_cert_der(
            &self.cert,
            KeyPair::from_pem(&self.key_pem).context("the CA's key is damaged")?,
        )?;
        // The CA is sent too, since a joining host knows only its digest.
        let chain = vec![params.signed_by(key, &issuer)?.der().clone(), self.cert.clone()];
        let key = || PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut roots = RootCertStore::empty();
        roots.add(self.cert.clone())?;
        let (roots, server) =
            (Arc::new(roots), || ServerConfig::builder_with_provider(tls_crypto()));

        let api = server().with_safe_default_protocol_versions()?.with_no_client_auth();
        let mut api = api.with_single_cert(chain.clone(), key())?;
        api.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let members =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), tls_crypto()).build()?;
        let peer_server = server()
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(members);
        let mut peer_server = peer_server.with_single_cert(chain.clone(), key())?;
        peer_server.send_tls13_tickets = 0;
        let other_protocol_server = peer_server.clone().into();
        peer_server.alpn_protocols = vec![PEER_PROTOCOL.into()];
        let api_client =
            client_builder()?.with_root_certificates(roots.clone()).with_no_client_auth();
        let mut peer_client =
            client_builder()?.with_root_certificates(roots).with_client_auth_cert(chain, key())?;
        peer_client.alpn_protocols = vec![PEER_PROTOCOL.into()];
        Ok(TlsConfigs {
            api: api.into(),
            peer_server: peer_server.into(),
            other_protocol_server,
            peer_client: peer_client.into(),
            api_client: api_client.into(),
            expires_at: params.not_after.into(),
        })
    }
}
