//! `/api/v1/events`, as pages or as a stream.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;
use shoal_cluster::EventQuery;
use shoal_model::api::Page;
use shoal_model::{Event, Subject, Timestamp};
use shoal_node::Node;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::extract::{Paging, Params};
use super::reply::{Failure, Reply};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EventParams {
    kind: Option<String>,
    name: Option<String>,
    cursor: Option<String>,
    limit: Option<u64>,
    #[serde(default)]
    watch: bool,
}

pub(super) async fn list(
    State(node): State<Arc<Node>>,
    Params(params): Params<EventParams>,
) -> Reply<Response> {
    let EventParams { kind, name, cursor, limit, watch } = params;
    if kind.as_deref().is_some_and(|kind| !Subject::KINDS.contains(&kind)) {
        return Err(Failure::bad_request(format!(
            "`kind` must be one of {}",
            Subject::KINDS.join(", ")
        )));
    }
    if watch {
        return Ok(stream(node.ledger.subscribe_events(), kind, name));
    }
    let paging = Paging { cursor, limit };
    let after = paging.position(|cursor| {
        let (time, id) = cursor.split_once('~')?;
        Some((Timestamp(time.parse().ok()?), id.to_owned()))
    })?;
    let limit = paging.limit()?;
    let mut items = node
        .ledger
        .list_events(EventQuery { kind, name, after, limit: u32::from(limit) + 1 })
        .await?;
    let has_more = items.len() > limit.into();
    items.truncate(limit.into());
    let next =
        items.last().filter(|_| has_more).map(|last| format!("{}~{}", last.last_at.0, last.id));
    Ok(Json(Page { items, next }).into_response())
}

/// Streams events, one JSON object to a line, from now on. A reader that falls behind is cut off,
/// so it knows.
fn stream(events: Receiver<Event>, kind: Option<String>, name: Option<String>) -> Response {
    let lines =
        futures::stream::try_unfold((events, kind, name), async |(mut events, kind, name)| {
            loop {
                let event = events.recv().await?;
                let subject = &event.subject;
                if kind.as_ref().is_none_or(|kind| *kind == subject.kind)
                    && name.as_ref().is_none_or(|name| **name == *subject.name)
                {
                    return Ok::<_, RecvError>(Some((
                        format!("{}\n", serde_json::json!(event)),
                        (events, kind, name),
                    )));
                }
            }
        });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
