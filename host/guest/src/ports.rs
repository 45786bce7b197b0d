//! Joins pipes to one guest's ports, and paces new connections so that no server's queue overflows.
//!
//! QEMU's user-mode network accepts any number of connections for a guest. When several arrive at a
//! queue that is nearly full, it may drop a client's first bytes and never send them again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use shoal_runtime::Route;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::io::{InspectReader, InspectWriter};

use crate::{Frame, Pipe};

/// The most pending connections to one port. Kept low because small servers queue few connections:
/// BusyBox's `httpd` queues nine.
const MAX_PENDING: usize = 8;
/// A connection is pending until the guest has sent something on it, or for this long. On an
/// emulator's network, a request stays pending for as long as it has no answer.
const PENDING_TIMEOUT: Duration = Duration::from_millis(500);
/// A server may have accepted requests that it does not answer, such as long polls. So one more
/// connection is let through this often, however many are pending.
const PROBE_GAP: Duration = Duration::from_secs(2);
/// Connections that are made this far apart reach the server's queue in order.
const ORDER_MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Forwarder {
    ports: parking_lot::Mutex<HashMap<u16, Arc<Pacer>>>,
}

#[derive(Default)]
struct Pacer {
    /// Connections wait for this lock in order of arrival.
    latest: Mutex<Option<Admission>>,
    pending: watch::Sender<BTreeSet<Admission>>,
}

/// When a connection was let through, and a serial number that makes the key unique.
type Admission = (Instant, u64);

/// Makes sure that a connection which has ended is no longer pending.
struct PendingGuard<'a>(&'a Pacer, Admission);

impl Forwarder {
    /// Joins `pipe` to a port of the guest. Returns when both directions have ended.
    pub async fn forward(&self, port: u16, route: &Route, pipe: Pipe) {
        let pacer = self.ports.lock().entry(port).or_default().clone();
        let admission = pacer.admit().await;
        let _pending = PendingGuard(&pacer, admission);
        let stream = match route.connect().await {
            Ok(stream) => stream,
            Err(error) => return drop(pipe.send.send(Frame::Failed(error.to_string())).await),
        };
        pipe.send.send(Frame::Connected {}).await.ok();
        let (has_request, mut is_answered) = (AtomicBool::new(false), false);
        let expire = async {
            sleep(PENDING_TIMEOUT).await;
            if !(has_request.load(Relaxed) && route.is_loopback()) {
                pacer.release(admission);
            }
            std::future::pending().await
        };
        let stream = InspectWriter::new(stream, |_| has_request.store(true, Relaxed));
        let stream = InspectReader::new(stream, |data| {
            if !data.is_empty() && !std::mem::replace(&mut is_answered, true) {
                pacer.note_answer(admission);
            }
        });
        tokio::select! {
            _ = pipe.carry(stream) => {}
            () = expire => {}
        }
    }
}

impl Pacer {
    async fn admit(&self) -> Admission {
        let mut latest = self.latest.lock().await;
        if let Some((at, _)) = *latest {
            let mut pending = self.pending.subscribe();
            timeout_at(at + PROBE_GAP, pending.wait_for(|all| all.len() < MAX_PENDING)).await.ok();
        }
        let admission = (Instant::now(), latest.map_or(0, |(_, serial)| serial + 1));
        *latest = Some(admission);
        self.pending.send_modify(|all| _ = all.insert(admission));
        admission
    }

    /// Releases a connection that was answered, and those well before it. A server takes
    /// connections in order, so its answer shows that it has taken all earlier ones.
    fn note_answer(&self, answered: Admission) {
        let may_be_queued = |it: &Admission| *it != answered && it.0 + ORDER_MARGIN > answered.0;
        self.pending.send_modify(|all| all.retain(may_be_queued));
    }

    fn release(&self, admission: Admission) {
        self.pending.send_modify(|all| _ = all.remove(&admission));
    }
}

impl Drop for PendingGuard<'_> {
    fn drop(&mut self) {
        self.0.release(self.1);
    }
}
