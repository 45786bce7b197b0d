//! The one port. TLS's protocol name tells peers, who must show a certificate, from API clients.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::server::Acceptor;
use shoal_model::{Digest, MemberId};
use shoal_node::Node;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::certificate::Certificate;
use crate::connections::{ConnectionLimiter, ConnectionPermit};
use crate::link::Links;
use crate::pki::{PEER_PROTOCOL, TlsConfigs, digest_of_peer};
use crate::protocol::{self, ThrottledWarning};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on a request's head, which bounds what a connection with no token can make the agent
/// hold.
const HEAD_BYTES: usize = 64 << 10;
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// Where the port's connections go.
pub(crate) struct Server {
    pub(crate) node: Arc<Node>,
    pub(crate) certificate: Arc<Certificate>,
    pub(crate) links: Arc<Links>,
    pub(crate) api: axum::Router,
}

pub(crate) async fn serve(listener: TcpListener, server: Server) -> Infallible {
    let (server, limiter) = (Arc::new(server), Arc::new(ConnectionLimiter::default()));
    loop {
        let (socket, from) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely out of descriptors, which an immediate retry would not mend.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (tls, server) = (server.certificate.current(), server.clone());
        let permit = limiter.register(from.ip());
        tokio::spawn(async move {
            let serve = async {
                let stream =
                    timeout(HANDSHAKE_TIMEOUT, handshake(socket, &tls)).await.ok()?.ok()?;
                let (_, connection) = stream.get_ref();
                match (connection.alpn_protocol(), digest_of_peer(connection)) {
                    (Some(PEER_PROTOCOL), _) => serve_peer(stream, &server),
                    (_, Some(key)) if server.node.peers.is_member(&key) => {
                        server.node.peers.handle_other_protocol(MemberId::of_key(&key));
                    }
                    (_, Some(_)) => {}
                    (_, None) => serve_http(stream, server.api.clone(), &permit).await,
                }
                Some(())
            };
            tokio::select! {
                _ = serve => {}
                () = permit.expired() => {}
            }
        });
    }
}

fn serve_peer(stream: TlsStream<TcpStream>, server: &Server) {
    // The node checks the member list at each call, so that a forgotten key loses its open links
    // too. It goes by id, which is short enough for a forged key to match.
    let is_own_id = |key: &Digest| {
        server.node.peers.is_member(key) || !server.node.peers.is_listed(MemberId::of_key(key))
    };
    if let Some(key) = digest_of_peer(stream.get_ref().1).filter(is_own_id)
        && !server.node.peers.is_outbound_only()
    {
        server.links.accept(&key, stream);
    }
}

async fn serve_http(
    stream: TlsStream<TcpStream>,
    router: axum::Router,
    permit: &Arc<ConnectionPermit>,
) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).max_buf_size(HEAD_BYTES);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(60));
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(permit.clone());
        router.call(request)
    });
    http.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok();
}

async fn handshake(mut socket: TcpStream, tls: &TlsConfigs) -> io::Result<TlsStream<TcpStream>> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    if socket.peek(&mut first).await? > 0 && first != [TLS_HANDSHAKE_BYTE] {
        // Unread input would turn the close into a reset, and the hint would be lost.
        let _request = socket.read(&mut [0; 4096]).await?;
        socket
            .write_all(b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks TLS; use https://\n")
            .await?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    let from = socket.peer_addr()?.ip();
    let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
    let is_peer = start
        .client_hello()
        .alpn()
        .is_some_and(|mut names| names.any(|name| name == PEER_PROTOCOL));
    let offered: Vec<_> =
        start.client_hello().alpn().into_iter().flatten().filter_map(protocol::number_of).collect();
    if let Some(cause) = protocol::mismatch(&offered) {
        static WARNING: LazyLock<ThrottledWarning> = LazyLock::new(ThrottledWarning::default);
        // An alert tells the other agent why, but ends the handshake before it has shown its key.
        // So it gets the alert only now and then, and is otherwise identified and then dropped.
        if !WARNING.log_if_due(&format!("refused an agent at {from}: it {cause}")) {
            return start.into_stream(tls.other_protocol_server.clone()).await;
        }
    }
    start.into_stream(if is_peer { tls.peer_server.clone() } else { tls.api.clone() }).await
}
