//! What routes can use. A handler names only the parts that it needs, as `State<Part>`.

use std::sync::Arc;

use axum::extract::FromRef;
use shoal_node::Node;
use shoal_runtime::Runtime;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::reply::{Failure, Reply};
use crate::doctor::Doctor;
use crate::metrics::Metrics;
use crate::pki::Authority;
use crate::providers::Reloader;
use crate::reach::GuestClient;
use crate::release::Release;

const MAX_SESSIONS: usize = 512;
/// The number of sessions that borrowers cannot take, so that the cluster's own users always have
/// some.
const RESERVED_SESSIONS: usize = 256;

#[derive(Clone, FromRef)]
pub(crate) struct AppState {
    pub(crate) node: Arc<Node>,
    pub(crate) guests: GuestClient,
    pub(crate) authority: Arc<Authority>,
    pub(crate) runtime: Runtime,
    pub(crate) reloader: Arc<Reloader>,
    pub(crate) doctor: Arc<Doctor>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) release: Release,
    pub(crate) sessions: SessionLimit,
    pub(crate) simulations: SimulationLock,
}

/// Bounds the commands and forwarded connections that clients have open through this agent.
#[derive(Clone)]
pub(crate) struct SessionLimit(Arc<Semaphore>);

/// The lock that a policy simulation holds. Policies are simulated one at a time, since each takes
/// a thread that file access needs too.
#[derive(Clone, Default)]
pub(crate) struct SimulationLock(pub(super) Arc<Mutex<()>>);

impl Default for SessionLimit {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_SESSIONS)))
    }
}

impl SessionLimit {
    pub(super) fn acquire(&self) -> Reply<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_owned().map_err(|_| Failure::busy("sessions"))
    }

    pub(super) fn acquire_for_borrower(&self) -> Reply<OwnedSemaphorePermit> {
        let permit = self.acquire()?;
        let leaves_enough = self.0.available_permits() >= RESERVED_SESSIONS;
        leaves_enough.then_some(permit).ok_or_else(|| Failure::busy("sessions"))
    }
}
