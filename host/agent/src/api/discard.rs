//! Reads what is left of a request's body before the reply goes.
//!
//! A reply that overtakes the body ends with a reset, and some clients, curl 7.88 among them, then
//! drop the reply. Most refusals come before the body is read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use futures::stream::poll_fn;
use parking_lot::Mutex;

use super::extract::BODY_BYTES;

/// The longest time spent reading an unread body. With [`BODY_BYTES`], this bounds what a refused
/// request can cost.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn drain_unread_body(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let body = Arc::new(Mutex::new(body.into_data_stream().fuse()));
    let reader = || {
        let body = body.clone();
        poll_fn(move |context| body.lock().poll_next_unpin(context))
    };
    let response = next.run(Request::from_parts(head, Body::from_stream(reader()))).await;
    let discard = async {
        let (mut rest, mut bytes) = (reader(), 0);
        while bytes <= BODY_BYTES
            && let Some(Ok(data)) = rest.next().await
        {
            bytes += data.len();
        }
    };
    tokio::time::timeout(DISCARD_TIMEOUT, discard).await.ok();
    response
}
