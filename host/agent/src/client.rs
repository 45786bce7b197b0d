//! HTTPS to agents, for `join` and the command line.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use shoal_model::document::decode;

use crate::pki::client_builder;

#[derive(Clone, Debug)]
pub struct Client(hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

/// Why no reply came, in a few words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SendError(String);

impl Client {
    /// Trusts the cluster whose CA is in this file, and nothing else.
    pub fn trusting(ca: &Path) -> Result<Self> {
        let pem =
            std::fs::read(ca).with_context(|| format!("cannot read the CA at {}", ca.display()))?;
        Self::trusting_pem(&pem, &ca.display().to_string())
    }

    /// Trusts the cluster whose CA is in this PEM text. `source` is what to call the text if it is
    /// wrong.
    pub fn trusting_pem(pem: &[u8], source: &str) -> Result<Self> {
        let (pem, mut roots) = (decode(pem).unwrap_or_default(), RootCertStore::empty());
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        ensure!(
            !roots.is_empty(),
            "{source} holds no certificate; give the ca.pem from an agent's directory"
        );
        Ok(Self::new(client_builder()?.with_root_certificates(roots).with_no_client_auth()))
    }

    pub(crate) fn new(tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_only()
            .enable_http1()
            .wrap_connector(tcp);
        Self(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector))
    }

    /// Sends a request, and returns when the head of the reply has come.
    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
        patience: Duration,
    ) -> Result<Response<Incoming>, SendError> {
        let reply = tokio::time::timeout(patience, self.0.request(request)).await;
        reply.map_err(|_| SendError(format!("no answer within {} s", patience.as_secs())))?.map_err(
            |error| {
                let causes =
                    std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
                SendError(match causes.last().map(ToString::to_string).unwrap_or_default() {
                    cause if cause.contains("UnknownIssuer") || cause.contains("BadSignature") => {
                        "it belongs to another cluster".into()
                    }
                    cause => cause,
                })
            },
        )
    }
}
