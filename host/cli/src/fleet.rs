//! Calls the API of whichever agent answers.

use std::cell::Cell;
use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use shoal_agent::{Client, Dir, read_secret};
use shoal_guest::{Pipe, request_key};
use shoal_model::api::{COPIES_HEADER, IDEMPOTENCY_HEADER, Page, Problem};

use crate::args::Global;

/// How soon an agent must show that it is alive, when there are others to try.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);
/// A request is given as long as it needs, so long as its agent answers a probe this often.
const WATCH_GAP: Duration = Duration::from_secs(3);
const LAST_PROBE_PATIENCE: Duration = Duration::from_secs(15);
const REQUEST_PATIENCE: Duration = Duration::from_secs(900);
const DEFAULT_PORT: u16 = 7440;

pub(crate) struct Fleet {
    client: Client,
    urls: Vec<String>,
    bearer: HeaderValue,
    /// The agent that answered last.
    current: Cell<Option<usize>>,
}

/// An agent's considered "no".
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.detail)]
pub(crate) struct Refusal(pub(crate) Problem);

/// No agent gave an answer.
#[derive(Debug, thiserror::Error)]
#[error("no agent answered ({0}); check that `shoal agent` is running there")]
pub(crate) struct Unanswered(String);

pub(crate) struct Answer {
    pub(crate) headers: HeaderMap,
    pub(crate) value: Value,
}

impl Answer {
    pub(crate) fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        read(&self.value)
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn is_on_one_disk(&self) -> bool {
        self.header(COPIES_HEADER) == "1"
    }
}

pub(crate) fn read<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T> {
    T::deserialize(value)
        .context("the agent's reply is not understood; use the same release of shoal as it does")
}

pub(crate) fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.0.status == 404)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Global {
    pub(crate) fn dir(&self) -> Result<Dir> {
        Dir::new(self.dir.clone().or_else(|| variable("SHOAL_DIR").map(PathBuf::from)).as_deref())
    }
}

impl Fleet {
    /// Flags come first, `--dir` among them; then the environment; then the default directory.
    pub(crate) fn connect(global: &Global) -> Result<Self> {
        let dir = global.dir()?;
        let variable = |name| variable(name).filter(|_| global.dir.is_none());
        let local = |needed: &str| {
            let path = dir.root().display();
            ensure!(
                dir.is_member(),
                "{needed} is not set, and there is no agent in {path} that this user can read; set SHOAL_URL, SHOAL_CA and SHOAL_TOKEN, or give --dir"
            );
            Ok(&dir)
        };
        let urls = global
            .url
            .clone()
            .or_else(|| variable("SHOAL_URL"))
            .map_or_else(|| local("SHOAL_URL")?.local_url(), Ok)?;
        let ca = global.ca.clone().or_else(|| variable("SHOAL_CA").map(PathBuf::from));
        let ca = ca.map_or_else(|| local("SHOAL_CA").map(Dir::ca_path), Ok)?;
        let token = match (&global.token_file, variable("SHOAL_TOKEN")) {
            (Some(path), _) => read_secret(path)?,
            (None, Some(token)) => token,
            (None, None) => {
                let is_own_cluster =
                    std::fs::read(local("SHOAL_TOKEN")?.ca_path()).ok() == std::fs::read(&ca).ok();
                ensure!(is_own_cluster, "SHOAL_TOKEN is not set; set it, or give --token-file");
                read_secret(&dir.token_path())?
            }
        };
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token has characters that no token has")?;
        bearer.set_sensitive(true);
        let urls: Vec<_> = urls
            .split(',')
            .map(str::trim)
            .filter(|url| !url.is_empty())
            .map(base_url)
            .collect::<Result<_>>()?;
        ensure!(!urls.is_empty(), "SHOAL_URL names no agent");
        Ok(Self { client: Client::trusting(&ca)?, urls, bearer, current: Cell::new(None) })
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Answer> {
        self.call(Method::GET, path, None).await
    }

    /// Every page of a list, as one.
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
    ) -> Result<Answer> {
        let (head, body) = self.open(method, path, body).await?.into_parts();
        let bytes = body
            .collect()
            .await
            .map_err(|error| Unanswered(format!("the reply was cut short: {error}")))?
            .to_bytes();
        Ok(Answer {
            headers: head.headers,
            value: serde_json::from_slice(&bytes).context("the agent's reply is not JSON")?,
        })
    }

    pub(crate) async fn session(&self, path: &str) -> Result<Pipe> {
        let key = request_key();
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

    /// Returns the head of a successful reply.
    pub(crate) async fn open(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        self.send(method, path, &[("content-type", "application/json")], body).await
    }

    /// Any request may be sent twice, so a create carries a key.
    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Response<Incoming>> {
        let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
        let key = format!("{:032x}", fastrand::u128(..));
        let (known, mut failures, mut refusal) = (self.current.take(), Vec::new(), None);
        for at in (0..self.urls.len()).map(|step| (known.unwrap_or(0) + step) % self.urls.len()) {
            let url = &self.urls[at];
            let request = Request::builder().method(&method).uri(format!("{url}/api/v1/{path}"));
            let request = headers
                .iter()
                .fold(request, |request, (name, value)| request.header(*name, *value));
            let request = request.header("authorization", &self.bearer);
            let request = request.header(IDEMPOTENCY_HEADER, &key).body(Full::new(body.clone()))?;
            match self.attempt(url, request, known != Some(at)).await {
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
                Err(cause) => failures.push(format!("{url}: {cause}")),
            }
        }
        Err(refusal.map_or_else(|| Unanswered(failures.join("; ")).into(), Into::into))
    }

    /// Sends a request to one agent, and gives up if that agent freezes.
    async fn attempt(
        &self,
        url: &str,
        request: Request<Full<Bytes>>,
        is_untried: bool,
    ) -> Result<Response<Incoming>> {
        let has_others = self.urls.len() > 1;
        let probe = async |patience| {
            let request = Request::get(format!("{url}/healthz")).body(Full::default())?;
            anyhow::Ok(self.client.send(request, patience).await?)
        };
        if has_others && is_untried {
            probe(PROBE_PATIENCE).await?.into_body().collect().await?;
        }
        let watch = async {
            loop {
                tokio::time::sleep(WATCH_GAP).await;
                probe(if has_others { PROBE_PATIENCE } else { LAST_PROBE_PATIENCE }).await?;
            }
        };
        tokio::select! {
            biased;
            reply = self.client.send(request, REQUEST_PATIENCE) => Ok(reply?),
            failure = watch => failure,
        }
    }
}

fn base_url(text: &str) -> Result<String> {
    let full = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let uri = full
        .parse::<Uri>()
        .ok()
        .filter(|uri| uri.scheme_str() == Some("https") && uri.path() == "/");
    match uri.as_ref().and_then(Uri::authority) {
        Some(authority) if authority.as_str() == authority.host() => {
            Ok(format!("https://{authority}:{DEFAULT_PORT}"))
        }
        Some(authority) if authority.port().is_some() => Ok(format!("https://{authority}")),
        _ => {
            bail!("{text:?} is not an agent's URL; write it like https://mac-01.lan:{DEFAULT_PORT}")
        }
    }
}
