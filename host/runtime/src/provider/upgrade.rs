//! A route that is an HTTP request, whose connection then carries the guest's bytes.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::StatusCode;
use http::header::{CONNECTION, HeaderName, UPGRADE};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use shoal_model::clip;
use shoal_model::life::Secret;
use shoal_model::provider::ProviderError;

use super::Access;
use super::bindings::shoal::plugin::http::Request;
use super::web::{Version, Web};

/// How long to wait for the upgrade. The server may itself have to reach the guest before it
/// answers.
const TIMEOUT: Duration = Duration::from_secs(15);
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
const REFUSAL_BYTES: usize = 200;

/// An HTTP upgrade request that leads to a guest. It holds its provider's TLS and proxy settings,
/// so that a script's process can follow it.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Upgrade {
    access: Access,
    method: String,
    url: Secret,
    headers: Vec<(String, Secret)>,
    body: Vec<u8>,
}

impl Upgrade {
    pub(super) fn new(request: Request, access: &Access) -> Result<Self, ProviderError> {
        let Request { method, url, mut headers, body, http2 } = request;
        let has = |name: HeaderName| {
            headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name.as_str()))
        };
        if http2 || !has(UPGRADE) {
            return Err(ProviderError::Failed(
                "the provider's route cannot be upgraded; its request needs an `upgrade` header, \
                 and must not ask for HTTP/2"
                    .into(),
            ));
        }
        if !has(CONNECTION) {
            headers.push((CONNECTION.to_string(), UPGRADE.to_string()));
        }
        access.check_url(&url).map_err(|fault| ProviderError::TryAgain(fault.into_text()))?;
        let headers = headers.into_iter().map(|(name, value)| (name, Secret(value))).collect();
        Ok(Self { access: access.clone(), method, url: Secret(url), headers, body })
    }

    pub(super) async fn connect(&self) -> io::Result<TokioIo<Upgraded>> {
        let outcome = tokio::time::timeout(TIMEOUT, self.ask()).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("no answer came in {TIMEOUT:?}")));
        outcome.map(TokioIo::new).map_err(|error| {
            io::Error::other(format!("the route of {}: {error:#}", self.access.section))
        })
    }

    async fn ask(&self) -> Result<Upgraded> {
        let mut head = http::Request::builder().method(self.method.as_str());
        for (name, Secret(value)) in &self.headers {
            head = head.header(name, value);
        }
        let web = Web::new(self.access.clone());
        let response = web.send(head, &self.url.0, self.body.clone(), Version::Http1).await;
        let response = response.map_err(|fault| anyhow!(fault.into_text()))?;
        let status = response.status();
        if status != StatusCode::SWITCHING_PROTOCOLS {
            let words = first_line(response.into_body()).await.unwrap_or_default();
            bail!("its server answered {status} instead of upgrading{words}");
        }
        hyper::upgrade::on(response).await.context("the connection was not upgraded")
    }
}

/// The first line of a refusal's body, with a colon in front, to append to an error.
async fn first_line(mut body: Incoming) -> Option<String> {
    let frame = tokio::time::timeout(REFUSAL_TIMEOUT, body.frame()).await.ok()??.ok()?;
    let text = String::from_utf8_lossy(frame.data_ref()?);
    let line = text.split(char::is_control).find(|line| !line.is_empty())?;
    Some(format!(": {}", clip(line.into(), REFUSAL_BYTES)))
}
