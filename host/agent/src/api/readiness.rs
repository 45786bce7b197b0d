//! `/readyz`, and the wait of other requests for an agent that is starting.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use http::StatusCode;
use shoal_node::Node;

use super::reply::{Failure, Reply};

/// How long a request waits for the agent to be ready. A script may call as soon as it has started
/// the agent.
const READY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn show(State(node): State<Arc<Node>>) -> Reply<&'static str> {
    if node.is_ready() { Ok("ok\n") } else { Err(still_starting_failure()) }
}

pub(super) async fn await_ready(node: &Node) -> Reply<()> {
    if node.wait_until_ready(READY_TIMEOUT).await { Ok(()) } else { Err(still_starting_failure()) }
}

fn still_starting_failure() -> Failure {
    let detail = "the agent is still starting; try again shortly";
    Failure::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
}
