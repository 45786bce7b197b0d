//! An HTTP client that reaches only a provider's granted origins.

use std::error::Error;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use shoal_model::chain;
use tokio::net::TcpStream;
use tower_service::Service;

use super::bindings::shoal::plugin::faults::Fault;
use super::{Access, tls};

/// How often to ping while a request waits. Idle connections are not pinged, since gRPC servers
/// hang up on such pings.
const PING_AFTER: Duration = Duration::from_secs(5);
/// How long an idle connection is kept. This is less than servers allow, so that no request sets
/// out on a connection that is just being closed. A pool of HTTP/2 alone needs no such care, since
/// that announces a close.
const LONGEST_IDLE: Duration = Duration::from_millis(1500);

type Pool = Client<HttpsConnector<Dialer>, Full<Bytes>>;

/// The versions of HTTP that a request may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    Any,
    /// Only HTTP/1 supports upgrades.
    Http1,
    Http2,
}

pub(super) struct Web {
    access: Access,
    /// One for each [`Version`], made at first use, since the system's roots are large.
    pools: [OnceLock<Pool>; 3],
}

impl Web {
    pub(super) fn new(access: Access) -> Self {
        Self { access, pools: Default::default() }
    }

    pub(super) async fn send(
        &self,
        request: http::request::Builder,
        url: &str,
        body: Vec<u8>,
        version: Version,
    ) -> Result<Response<Incoming>, Fault> {
        // The checked form is what is sent, so that no two parsers can disagree.
        let url = self.access.check_url(url)?;
        let request: Request<_> = (request.uri(url.as_str()).body(Full::from(body)))
            .map_err(|error| Fault::Unreachable(format!("the request is malformed: {error}")))?;
        let pool = self
            .pool(version)
            .map_err(|error| Fault::Unreachable(format!("{}: {error:#}", self.access.section)))?;
        let spare = request.method().is_safe().then(|| request.clone());
        let error = match pool.request(request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let cause = format!(
            "{}: {}",
            url.origin().ascii_serialization(),
            chain(error.source().unwrap_or(&error))
        );
        match spare {
            _ if error.is_connect() => Err(Fault::Unreachable(cause)),
            // A server may close a kept connection at any moment.
            Some(spare) => pool.request(spare).await.map_err(|_| Fault::Io(cause)),
            None => Err(Fault::Io(cause)),
        }
    }

    /// Returns the connection pool for `version`, which is built at first use.
    fn pool(&self, version: Version) -> anyhow::Result<&Pool> {
        let slot = &self.pools[version as usize];
        if let Some(pool) = slot.get() {
            return Ok(pool);
        }
        let proxy = self
            .access
            .proxy
            .as_deref()
            .map(str::parse)
            .transpose()
            .context("`proxy` is not a URL")?;
        let builder = HttpsConnectorBuilder::new()
            .with_tls_config(tls::client_config(&self.access.tls)?)
            .https_or_http();
        let connector = match version {
            Version::Http1 => builder.enable_http1().wrap_connector(Dialer { proxy }),
            Version::Http2 => builder.enable_http2().wrap_connector(Dialer { proxy }),
            Version::Any => builder.enable_all_versions().wrap_connector(Dialer { proxy }),
        };
        let mut client = Client::builder(TokioExecutor::new());
        // Without pings, a connection that died silently would carry every later request.
        client
            .timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_AFTER);
        if version != Version::Http2 {
            client.pool_idle_timeout(LONGEST_IDLE);
        }
        Ok(slot.get_or_init(|| {
            client
                .pool_timer(TokioTimer::new())
                .http2_only(version == Version::Http2)
                .build(connector)
        }))
    }
}

/// Opens a TCP connection, directly or by CONNECT through the proxy.
#[derive(Clone)]
struct Dialer {
    proxy: Option<Uri>,
}

impl Service<Uri> for Dialer {
    type Response = TokioIo<TcpStream>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let proxy = self.proxy.clone();
        Box::pin(async move {
            let Some(proxy) = proxy else { return Ok(tcp.call(to).await?) };
            // A tunnel assumes port 443 where none is given.
            let port =
                to.port_u16().unwrap_or(if to.scheme_str() == Some("http") { 80 } else { 443 });
            let to = format!("{}:{port}", to.host().unwrap_or_default()).parse()?;
            let tunnel = Tunnel::new(proxy.clone(), tcp).call(to).await;
            Ok(tunnel.map_err(|error| format!("the proxy {proxy}: {}", chain(&error)))?)
        })
    }
}
