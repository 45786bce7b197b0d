//! Answers the browser: the page's files from this binary, and the page's calls from any agent.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use shoal_model::api::Problem;

use super::gate::{Gate, is_local};
use crate::api_client::{ApiClient, Refusal};

const BODY_BYTES: usize = 4 << 10;
const PAGE_ROUTES: [&str; 9] =
    ["info", "cluster", "hosts", "vms", "pools", "tasks", "offers", "events", "policy"];

type Reply = Response<Either<Full<Bytes>, Incoming>>;

pub(super) struct Proxy {
    pub(super) api: ApiClient,
    pub(super) gate: Gate,
}

impl Proxy {
    pub(super) async fn answer(&self, request: Request<Incoming>) -> Reply {
        let mut reply = self.route(request).await.unwrap_or_else(|problem| {
            let mut reply = json_reply("application/problem+json", &json!(problem));
            *reply.status_mut() =
                StatusCode::from_u16(problem.status).unwrap_or(StatusCode::BAD_GATEWAY);
            reply
        });
        let headers = reply.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        reply
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Reply, Problem> {
        let (method, path, headers) = (request.method(), request.uri().path(), request.headers());
        if !is_local(headers) {
            let detail = "`shoal ui` answers only its own page, at 127.0.0.1 or localhost";
            return Err(problem(StatusCode::FORBIDDEN, "denied", detail));
        }
        if let Some(file) = shoal_agent::page_file(path).filter(|_| method == Method::GET) {
            return Ok(file.map(|text| Either::Left(text.into())));
        }
        let wants_key = method == Method::POST && path == "/key";
        if !(self.gate.admits(headers) || wants_key && self.gate.redeem(headers)) {
            let detail = "open the link that `shoal ui` printed; each run has a new one";
            return Err(problem(StatusCode::UNAUTHORIZED, "no-key", detail));
        }
        if wants_key {
            return Ok(json_reply("application/json", &json!({ "key": self.gate.key() })));
        }
        let Some(route) = path.strip_prefix("/api/v1/").filter(|it| is_for_page(method, it)) else {
            let detail = "`shoal ui` passes on only the calls that the page makes";
            return Err(problem(StatusCode::NOT_FOUND, "no-route", detail));
        };
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let (method, target) = (method.clone(), format!("{route}{query}"));
        let body = read(request.into_body()).await?;
        match self.api.open(method, &target, body.as_ref()).await {
            Ok(answer) => {
                let (head, body) = answer.into_parts();
                let mut reply = Response::new(Either::Right(body));
                *reply.status_mut() = head.status;
                let kind = head.headers.get(CONTENT_TYPE).cloned();
                reply.headers_mut().extend(kind.map(|kind| (CONTENT_TYPE, kind)));
                Ok(reply)
            }
            Err(error) => Err(match error.downcast() {
                Ok(Refusal(refusal)) => refusal,
                Err(error) => problem(StatusCode::BAD_GATEWAY, "unanswered", format!("{error:#}")),
            }),
        }
    }
}

/// Whether the page makes this call. None creates a credential, so a link is useless after its run.
fn is_for_page(method: &Method, route: &str) -> bool {
    match (method.as_str(), &route.split('/').collect::<Vec<_>>()[..]) {
        ("GET", [kind] | [kind, _]) => PAGE_ROUTES.contains(kind),
        ("GET", ["vms", _, "logs" | "decision"]) | ("POST", ["policy", "rollback"]) => true,
        _ => false,
    }
}

async fn read(body: Incoming) -> Result<Option<Value>, Problem> {
    let wrong = || {
        let detail = format!("the body must be JSON, of {}KiB at most", BODY_BYTES >> 10);
        problem(StatusCode::BAD_REQUEST, "bad-request", detail)
    };
    let bytes = Limited::new(body, BODY_BYTES).collect().await.map_err(|_| wrong())?.to_bytes();
    (!bytes.is_empty()).then(|| serde_json::from_slice(&bytes).map_err(|_| wrong())).transpose()
}

fn json_reply(kind: &'static str, value: &Value) -> Reply {
    let mut reply = Response::new(Either::Left(value.to_string().into()));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}

fn problem(status: StatusCode, word: &str, detail: impl Into<String>) -> Problem {
    Problem {
        kind: format!("urn:shoal:problem:{word}"),
        title: status.canonical_reason().unwrap_or_default().into(),
        status: status.as_u16(),
        detail: detail.into(),
        field: Vec::new(),
    }
}
