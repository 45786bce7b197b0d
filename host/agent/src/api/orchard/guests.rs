//! A guest's output and address, and the waiting that comes before each way in.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::StatusCode;
use serde_json::{Value, json};
use shoal_guest::{Frame, Opening, Pipe};
use shoal_model::api::Vm;
use shoal_model::{Name, Phase};
use shoal_node::{Node, NodeError};
use shoal_orchard::{LogPage, Status};
use tokio::time::{Instant, sleep, timeout_at};

use super::extract::{Named, Query, malformed};
use super::vms::get_live_vm;
use crate::api::reply::{Failure, Reply};
use crate::api::state::SessionLimit;
use crate::api::upgrade::Upgrade;
use crate::reach::{GuestClient, LogQuery, host_lost, read_logs};
use crate::spool::Source;

const RETRY_GAP: Duration = Duration::from_millis(500);
/// Each attempt to reach a guest gets at least this long, even past the request's `wait`.
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(8);

/// A script's output, as in Orchard. A VM that has none shows its console.
pub(super) async fn events(
    State(node): State<Arc<Node>>,
    State(guests): State<GuestClient>,
    Named(name): Named,
    query: Query,
) -> Reply<Response> {
    let page = LogPage::read(|key| query.get(key)).map_err(malformed)?;
    let vm = get_live_vm(&node, &name).await?;
    let only = Some(if vm.spec.startup.is_some() { Source::Script } else { Source::Console });
    let read = async {
        let console = read_logs(guests, &vm, LogQuery { follow: false, only }).await?;
        console.try_collect::<Vec<_>>().await
    };
    let output = match read.await {
        Ok(pieces) => pieces.concat(),
        // It has no host yet, or its provider keeps no console.
        Err(NodeError::Conflict(_)) => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let (events, next) = page.cut(&output, vm.status.started_at.unwrap_or(vm.created_at));
    Ok((next.map(|cursor| [("x-next-cursor", cursor)]), Json(events)).into_response())
}

pub(super) async fn ip(
    State(node): State<Arc<Node>>,
    Named(name): Named,
    query: Query,
) -> Reply<Json<Value>> {
    let look = |vm: Vm| async move {
        vm.status.ip.ok_or_else(|| "its provider knows no address of it".to_owned())
    };
    Ok(Json(json!({ "ip": Wait::read(&query, 0)?.retry_on_vm(&node, &name, look).await? })))
}

/// How long a request may wait for its VM.
#[derive(Clone, Copy)]
pub(super) struct Wait(Instant);

impl Wait {
    pub(super) fn read(query: &Query, default: u16) -> Reply<Self> {
        let seconds = query.get("wait").map_or(Ok(default), str::parse);
        let seconds = seconds.map_err(|_| Failure::bad_request("`wait` is 0 to 65535 seconds"))?;
        Ok(Self(Instant::now() + Duration::from_secs(seconds.into())))
    }

    pub(super) fn is_over(self) -> bool {
        Instant::now() >= self.0
    }

    /// Prepares the request's upgrade to a WebSocket. If the upgrade is refused, a VM that is
    /// missing or stopped is reported first, as in Orchard.
    pub(super) async fn upgrade(
        node: &Arc<Node>,
        sessions: &SessionLimit,
        name: &Name,
        request: Request,
    ) -> Reply<Upgrade> {
        let upgrade = Upgrade::of(sessions, request);
        if upgrade.is_err() {
            Self(Instant::now()).retry_on_vm(node, name, |_| ready(Ok(()))).await?;
        }
        upgrade
    }

    async fn with_deadline<T>(
        self,
        attempt: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let deadline = self.0.max(Instant::now() + SHORTEST_ATTEMPT);
        timeout_at(deadline, attempt).await.map_err(|_| "it has not answered in time")?
    }

    /// Tries until the VM runs and `attempt` succeeds, and once at least.
    pub(super) async fn retry_on_vm<T, F: Future<Output = Result<T, String>>>(
        self,
        node: &Arc<Node>,
        name: &Name,
        attempt: impl Fn(Vm) -> F,
    ) -> Reply<T> {
        loop {
            let vm = get_live_vm(node, name).await?;
            let (phase, message) = (vm.status.phase, vm.status.message.clone());
            let state = format!("{name} is {phase}: {message}").trim_end_matches(": ").to_owned();
            let (status, cause) = match (Status::of(&vm), phase) {
                (Status::Failed, _) => {
                    return Err(Failure::new(StatusCode::EXPECTATION_FAILED, "failed", state));
                }
                (_, Phase::Running) => match self.with_deadline(attempt(vm)).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{name}: {cause}")),
                },
                (_, Phase::Unknown) => (StatusCode::SERVICE_UNAVAILABLE, state),
                _ => (StatusCode::REQUEST_TIMEOUT, state),
            };
            if self.is_over() {
                return Err(Failure::new(status, "unavailable", cause));
            }
            sleep(RETRY_GAP).await;
        }
    }
}

/// Opens a session with a guest. Returns once the host has got through to the guest.
pub(super) async fn enter(guests: &GuestClient, vm: &Vm, opening: Opening) -> Result<Pipe, String> {
    let mut pipe = guests.open_session(vm).await.map_err(|error| error.to_string())?;
    pipe.send.send(Frame::Open(opening)).await.ok();
    match pipe.receive.recv().await {
        Some(Frame::Connected {}) => Ok(pipe),
        Some(Frame::Failed(cause)) => Err(cause),
        _ => Err(host_lost().to_string()),
    }
}
