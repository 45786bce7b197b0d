//! Raw connections to an agent, for saying what no agent or client would.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::Agent;

type Tls = StreamOwned<ClientConnection, TcpStream>;

/// Finishes a handshake with `agent`: as a client, or as the peer whose directory is given.
pub(crate) fn connect(agent: &Agent, peer: Option<&Agent>) -> Tls {
    let read = |dir: &Agent, file| std::fs::read_to_string(dir.dir.join(file)).unwrap();
    let ca = CertificateDer::from_pem_slice(read(agent, "ca.pem").as_bytes()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(ca.clone()).unwrap();
    let builder = ClientConfig::builder_with_provider(shoal_runtime::tls_crypto());
    let builder =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match peer {
        None => builder.with_no_client_auth(),
        Some(peer) => {
            let [key, ca_key] =
                ["agent.key", "ca.key"].map(|file| KeyPair::from_pem(&read(peer, file)).unwrap());
            let mut params = CertificateParams::default();
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
            let cert =
                params.signed_by(&key, &Issuer::from_ca_cert_der(&ca, ca_key).unwrap()).unwrap();
            let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
            let mut config = builder.with_client_auth_cert(vec![cert.der().clone()], key).unwrap();
            config.alpn_protocols = vec![b"shoal/1".into()];
            config
        }
    };
    let mut tls = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(("127.0.0.1", agent.port.number)).unwrap();
    socket.set_nodelay(true).unwrap();
    tls.complete_io(&mut socket).unwrap();
    StreamOwned::new(tls, socket)
}

/// The first yamux stream of a link, which carries calls and gossip.
pub(crate) struct PeerLink {
    tls: Tls,
    is_open: bool,
}

impl PeerLink {
    pub(crate) fn open(agent: &Agent, peer: &Agent) -> Self {
        let tls = connect(agent, Some(peer));
        tls.sock.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Self { tls, is_open: false }
    }

    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        let syn = u8::from(!std::mem::replace(&mut self.is_open, true));
        let length = u32::try_from(bytes.len()).unwrap().to_be_bytes();
        self.tls.write_all(&[&[0, 0, 0, syn, 0, 0, 0, 1], &length[..], bytes].concat())?;
        self.tls.flush()
    }

    /// A frame as the lane's codec wraps it.
    pub(crate) fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        let length = u32::try_from(9 + payload.len()).unwrap().to_be_bytes();
        [&length[..], &[kind], &[7; 8], payload].concat()
    }

    /// Whether a ping is answered. False means that the link has ended.
    pub(crate) fn ping(&mut self) -> bool {
        self.call(r#""ping""#) == Some("done")
    }

    /// For a call that is answered by one word. None means that the link has ended.
    pub(crate) fn call(&mut self, request: &str) -> Option<&'static str> {
        let (mut heard, mut buffer) = (String::new(), [0; 4096]);
        self.send_bytes(&Self::frame(1, request.as_bytes())).ok();
        loop {
            match self.tls.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("the link hangs"),
                Ok(0) | Err(_) => return None,
                Ok(count) => heard += &String::from_utf8_lossy(&buffer[..count]),
            }
            if let Some(word) = ["done", "stranger"].into_iter().find(|word| heard.contains(word)) {
                return Some(word);
            }
        }
    }
}
