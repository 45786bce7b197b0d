//! Bounds the changes that are under way, and lets them finish when the agent stops.

use std::future::Future;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::error::{NodeError, Result};
use crate::runtime::Runtime;
use crate::services::Services;

/// The most changes that may be under way. Changes are counted here and not by connection, since a
/// change outlives a client that hangs up.
const MAX_CHANGES: u32 = 1024;
/// How long closing waits for changes under way. This is long enough for a change to go on without
/// a few keepers that are silent.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Gate {
    rt: Arc<Runtime>,
    permits: Arc<Semaphore>,
    is_closed: AtomicBool,
}

impl Gate {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(MAX_CHANGES as usize));
        Arc::new(Self { rt: services.rt.clone(), permits, is_closed: AtomicBool::new(false) })
    }

    /// Runs a change to its end in a task of its own, unless too many are under way.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let change = change.boxed();
        async move {
            // The permit is taken before the flag is read, so that `close` waits for every change
            // which found the gate open.
            let permit = self.permits.clone().try_acquire_owned();
            if self.is_closed.load(std::sync::atomic::Ordering::SeqCst) {
                return Err(NodeError::stopping());
            }
            let permit = permit.map_err(|_| {
                NodeError::Busy(
                    "the agent has too many changes under way; try again shortly".into(),
                )
            })?;
            self.rt.detach(change.inspect(move |_| drop(permit)).boxed()).await
        }
    }

    /// Refuses new changes, and waits a little for those under way. A create that was cut off may
    /// be on this disk alone, and its repeat would then make a twin for this agent to remove.
    pub(crate) async fn close(&self) {
        self.is_closed.store(true, std::sync::atomic::Ordering::SeqCst);
        if timeout(CLOSE_TIMEOUT, self.permits.acquire_many(MAX_CHANGES)).await.is_err() {
            tracing::warn!("some requests are still under way, and get no answer");
        }
    }
}
