//! Calls the API of whichever agent answers.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shoal_agent::Client;
use shoal_guest::{Pipe, websocket_key};
use shoal_model::api::{COPIES_HEADER, IDEMPOTENCY_HEADER, Page, Problem};

use crate::args::Global;
use crate::contexts;

/// How soon an agent must show that it is alive, when there are others to try.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The gap between probes during a request. A slow request goes on while its agent answers them.
const WATCH_GAP: Duration = Duration::from_secs(3);
const LAST_PROBE_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) struct ApiClient {
    client: Client,
    urls: Vec<String>,
    bearer: HeaderValue,
    /// The index in `urls` of the agent that answered last.
    current: Cell<Option<usize>>,
}

/// An error that an agent sent in reply, as opposed to a failure to reach it.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.detail)]
pub(crate) struct Refusal(pub(crate) Problem);

/// No agent gave an answer.
#[derive(Debug, thiserror::Error)]
#[error("no agent answered ({0}); check that `shoal agent` is running there")]
pub(crate) struct Unanswered(String);

pub(crate) struct Reply {
    pub(crate) headers: HeaderMap,
    pub(crate) value: Value,
}

impl Reply {
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        read(&self.value)
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn is_on_one_disk(&self) -> bool {
        self.header(COPIES_HEADER) == "1"
    }
}

pub(crate) fn read<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value)
        .context("the agent's reply is not understood; use the same release of shoal as it does")
}

pub(crate) fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.0.status == 404)
}

/// Whether the error is temporary, so that asking again may help.
pub(crate) fn is_transient(error: &anyhow::Error) -> bool {
    error.is::<Unanswered>() || error.downcast_ref::<Refusal>().is_some_and(|no| no.0.status >= 429)
}

impl ApiClient {
    pub(crate) fn connect(global: &Global) -> Result<Self> {
        Self::of(global.target()?)
    }

    pub(crate) fn of(contexts::Context { urls, ca, token, .. }: contexts::Context) -> Result<Self> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token has characters that no token has")?;
        bearer.set_sensitive(true);
        let client = Client::trusting_pem(ca.as_bytes(), "the context")?;
        Ok(Self { client, urls, bearer, current: Cell::new(None) })
    }

    /// The URL of the agent that answered last.
    pub(crate) fn current_url(&self) -> Option<String> {
        self.current.get().map(|at| self.urls[at].clone())
    }

    /// Returns once the agent that answered last no longer answers a probe.
    pub(crate) async fn await_silence(&self) -> anyhow::Error {
        let url = format!("{}/healthz", self.current_url().unwrap_or_default());
        loop {
            tokio::time::sleep(WATCH_GAP).await;
            let probe = async {
                let request = Request::get(&url).body(Full::default())?;
                let reply = self.client.send(request, LAST_PROBE_TIMEOUT).await?;
                anyhow::Ok(reply.into_body().collect().await?)
            };
            if let Err(error) = probe.await {
                return error;
            }
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Reply> {
        self.call(Method::GET, path, None).await
    }

    /// Fetches every page of a list, and joins them into one.
    pub(crate) async fn list(&self, path: &str) -> Result<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        let joint = if path.contains('?') { '&' } else { '?' };
        loop {
            let page: Page<Value> =
                self.get(&format!("{path}{joint}cursor={cursor}")).await?.read()?;
            items.extend(page.items);
            let Some(next) = page.next else { return Ok(json!({ "items": items, "next": null })) };
            cursor =
                percent_encoding::utf8_percent_encode(&next, percent_encoding::NON_ALPHANUMERIC)
                    .to_string();
        }
    }

    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let (head, body) = self.open(method, path, body).await?.into_parts();
        let bytes = body
            .collect()
            .await
            .map_err(|error| Unanswered(format!("the reply was cut short: {error}")))?
            .to_bytes();
        Ok(Reply {
            headers: head.headers,
            value: serde_json::from_slice(&bytes).context("the agent's reply is not JSON")?,
        })
    }

    pub(crate) async fn open_session(&self, path: &str) -> Result<Pipe> {
        let key = websocket_key();
        let headers = [
            ("connection", "upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", &key),
        ];
        let socket =
            hyper::upgrade::on(self.send(Method::GET, path, &headers, None).await?).await?;
        Ok(Pipe::over_websocket(TokioIo::new(socket), false).await)
    }

    /// Sends a request, and returns a successful reply without reading its body.
    pub(crate) async fn open(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        self.send(method, path, &[("content-type", "application/json")], body).await
    }

    /// Tries each agent in turn. A request may be sent twice, so it carries an idempotency key. The
    /// key must be unguessable: with a token that `account rotate` revoked, it fetches the new
    /// token.
    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
        let random = || getrandom::u64().map_err(anyhow::Error::msg);
        let key = format!("{:016x}{:016x}", random()?, random()?);
        let (known, mut failures, mut refusal) = (self.current.get(), Vec::new(), None);
        let (count, mut slow) = (self.urls.len(), None);
        for step in 0..=count {
            // If no agent answers in time, the extra step gives a slow one a longer try.
            let next = (step < count).then_some((known.unwrap_or(0) + step) % count);
            let Some(at) = next.or(slow.filter(|_| refusal.is_none())) else { break };
            let (url, has_others, began) =
                (&self.urls[at], count > 1 && step < count, Instant::now());
            let request = Request::builder().method(&method).uri(format!("{url}/api/v1/{path}"));
            let request = headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, *value));
            let request = request.header("authorization", &self.bearer);
            let request = request.header(IDEMPOTENCY_HEADER, &key).body(Full::new(body.clone()))?;
            match self.attempt(url, request, has_others, known != Some(at)).await {
                Ok(reply) if reply.status().is_success() || reply.status() == 101 => {
                    self.current.set(Some(at));
                    return Ok(reply);
                }
                Ok(reply) => {
                    let status = reply.status();
                    let problem =
                        serde_json::from_slice(&reply.into_body().collect().await?.to_bytes());
                    let problem = Refusal(problem.with_context(|| {
                        format!("{url} answered {status}, and is not a shoal agent")
                    })?);
                    if !status.is_server_error() && status != 429 {
                        self.current.set(Some(at));
                        return Err(problem.into());
                    }
                    refusal = Some(problem);
                }
                Err(_) if step == count => {}
                Err(cause) => {
                    slow = slow.or((has_others && began.elapsed() >= PROBE_TIMEOUT).then_some(at));
                    failures.push(format!("{url}: {cause}"));
                }
            }
        }
        self.current.set(None);
        Err(refusal.map_or_else(|| Unanswered(failures.join("; ")).into(), Into::into))
    }

    /// Sends a request to one agent, and gives up if that agent freezes.
    async fn attempt(
        &self,
        url: &str,
        request: Request<Full<Bytes>>,
        has_others: bool,
        is_untried: bool,
    ) -> Result<Response<Incoming>> {
        let probe = async |patience| {
            let request = Request::get(format!("{url}/healthz")).body(Full::default())?;
            anyhow::Ok(self.client.send(request, patience).await?)
        };
        if has_others && is_untried {
            probe(PROBE_TIMEOUT).await?.into_body().collect().await?;
        }
        let watch = async {
            loop {
                tokio::time::sleep(WATCH_GAP).await;
                probe(if has_others { PROBE_TIMEOUT } else { LAST_PROBE_TIMEOUT }).await?;
            }
        };
        tokio::select! {
            biased;
            reply = self.client.send(request, REQUEST_TIMEOUT) => Ok(reply?),
            failure = watch => failure,
        }
    }
}
