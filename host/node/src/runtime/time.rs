//! Time within one run of the agent.

use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;

/// The present on tokio's clock, which tests pause.
pub(crate) fn instant() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Sleeps until `wake` is notified, or for `pause` if there is one.
pub(crate) async fn sleep_until_woken(wake: &Notify, pause: Option<Duration>) {
    match pause {
        Some(pause) => drop(timeout(pause, wake.notified()).await),
        None => wake.notified().await,
    }
}
