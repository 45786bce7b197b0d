//! Slows down an address whose logins keep failing. A good token from it is served as ever.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::reply::Failure;
use crate::connections::ConnectionPermit;

const WINDOW: Duration = Duration::from_secs(10);
const FAILURES_IN_A_WINDOW: u32 = 200;
/// The most addresses that are counted in a window. Failures from any others are slowed at once.
const ADDRESSES: usize = 4096;
const PAUSE: Duration = Duration::from_secs(1);
/// The most requests that are paused at a time. A paused request takes memory, so those beyond this
/// are refused at once.
const PAUSED_REQUESTS: usize = 4096;

pub(super) struct Throttle {
    /// When the window began, and each address's failures in it.
    window: Mutex<(Instant, HashMap<IpAddr, u32>)>,
    pauses: Semaphore,
}

impl Throttle {
    pub(super) fn new() -> Arc<Self> {
        let window = Mutex::new((Instant::now(), HashMap::new()));
        Arc::new(Self { window, pauses: Semaphore::new(PAUSED_REQUESTS) })
    }

    /// Counts a failure, and says whether it is one too many.
    fn count(&self, from: IpAddr) -> bool {
        let (began, failures) = &mut *self.window.lock();
        if began.elapsed() > WINDOW {
            (*began, *failures) = (Instant::now(), HashMap::new());
        }
        if failures.len() >= ADDRESSES && !failures.contains_key(&from) {
            return true;
        }
        let count = failures.entry(from).or_default();
        *count = count.saturating_add(1);
        if *count == FAILURES_IN_A_WINDOW + 1 {
            tracing::warn!(%from, "many logins have failed, so further failures are slowed");
        }
        *count > FAILURES_IN_A_WINDOW
    }
}

pub(super) async fn watch(
    State(throttle): State<Arc<Throttle>>,
    request: Request,
    next: Next,
) -> Response {
    let connection = request.extensions().get::<Arc<ConnectionPermit>>().cloned();
    // A wrong invitation gets 403, and a wrong token 401.
    let is_join = request.uri().path().ends_with("/v1/join");
    let refusal = if is_join { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED };
    let response = next.run(request).await;
    let Some(connection) = connection else { return response };
    if response.status().is_success() {
        connection.renew();
    } else if response.status() == refusal && throttle.count(connection.from) {
        if let Ok(_pause) = throttle.pauses.try_acquire() {
            tokio::time::sleep(PAUSE).await;
        }
        let detail =
            "too many logins from this address have failed; check the token, and wait 10 s";
        return Failure::new(StatusCode::TOO_MANY_REQUESTS, "busy", detail).into_response();
    }
    response
}
