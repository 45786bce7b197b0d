//! A server that upgrades requests into streams to a guest, with mutual TLS, behind a proxy.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rcgen::generate_simple_self_signed;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub(super) struct Gateway {
    /// Nothing listens there, so only the proxy leads to it.
    pub(super) origin: String,
    /// A provider's `tls` and `proxy` keys.
    pub(super) keys: String,
}

impl Gateway {
    /// `GET /ports/N` with the token `sesame` leads to the address that `ports` gives for N.
    pub(super) fn start(folder: &Path, closed_port: u16, ports: Vec<(u16, String)>) -> Self {
        let [server, client] =
            [(); 2].map(|()| generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        let mut keys = String::new();
        for (key, pem) in [
            ("ca", server.cert.pem()),
            ("cert", client.cert.pem()),
            ("key", client.signing_key.serialize_pem()),
        ] {
            std::fs::write(folder.join(key), pem).unwrap();
            keys += &format!("tls.{key} = {:?}\n", folder.join(key));
        }
        let (mut clients, crypto) = (RootCertStore::empty(), shoal_runtime::tls_crypto());
        clients.add(client.cert.der().clone()).unwrap();
        let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), crypto.clone());
        let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
        let mut config = (ServerConfig::builder_with_provider(crypto))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(vec![server.cert.der().clone()], key)
            .unwrap();
        // A client that offered HTTP/2 would get it, and no upgrade.
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        keys += &format!("proxy = 'http://{}'\n", listener.local_addr().unwrap());
        let (tls, address) =
            (TlsAcceptor::from(Arc::new(config)), format!("127.0.0.1:{closed_port}"));
        let origin = format!("https://{address}");
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, address.clone(), tls.clone(), ports.clone()));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        std::thread::spawn(move || runtime.block_on(accept));
        Self { origin, keys }
    }
}

/// A byte at a time, so as to take nothing that follows it.
async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.to_ascii_lowercase().into());
    }
    Ok(head)
}

async fn serve(
    mut socket: TcpStream,
    address: String,
    tls: TlsAcceptor,
    ports: Vec<(u16, String)>,
) -> io::Result<()> {
    assert!(read_head(&mut socket).await?.starts_with(&format!("connect {address} ")));
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    let mut stream = tls.accept(socket).await?;
    assert_ne!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let head = read_head(&mut stream).await?;
    assert!(
        head.contains("connection: upgrade\r\n") && head.contains("upgrade: tcp\r\n"),
        "{head}"
    );
    if !head.contains("authorization: sesame\r\n") {
        let refusal = "HTTP/1.1 401 Unauthorized\r\ncontent-length: 14\r\n\r\nunknown token\n";
        stream.write_all(refusal.as_bytes()).await?;
        return stream.shutdown().await;
    }
    let asked = ports.iter().find(|(port, _)| head.starts_with(&format!("get /ports/{port} ")));
    let mut guest = TcpStream::connect(&asked.unwrap().1).await?;
    let agreed = "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: tcp\r\n\r\n";
    let mut reply = Vec::from(agreed);
    if head.starts_with("get /ports/22 ") {
        // SSH speaks first. In one write with the head, its words are read with it, and must be kept.
        guest.read_buf(&mut reply).await?;
    }
    stream.write_all(&reply).await?;
    copy_bidirectional(&mut stream, &mut guest).await.map(drop)
}
