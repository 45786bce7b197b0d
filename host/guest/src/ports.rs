//! Joins pipes to one guest's ports, and paces new connections so that no server's queue overflows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use shoal_runtime::Route;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::{Frame, Pipe};

/// A small server queues few connections: BusyBox's `httpd` nine.
const NEW_CONNECTIONS: usize = 8;
/// A connection is new until the guest has sent something on it, or for this long.
const NEW_FOR: Duration = Duration::from_millis(500);
/// QEMU's user-mode network accepts any number of connections for a guest. When one does not fit
/// in the server's queue, it may drop the client's first bytes and never send them again. So
/// there, a request that has no answer yet stays new for this much longer.
const EMULATED_ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Forwarder {
    new_connections: Mutex<HashMap<u16, Arc<Semaphore>>>,
}

impl Forwarder {
    /// Returns when both directions have ended.
    pub async fn forward(&self, port: u16, route: &Route, pipe: Pipe) {
        let place = self.places_at(port).acquire_owned().await;
        let stream = match route.connect().await {
            Ok(stream) => stream,
            Err(error) => return drop(pipe.send.send(Frame::Failed(error.to_string())).await),
        };
        pipe.send.send(Frame::Connected {}).await.ok();
        let (has_request, answered) = (AtomicBool::new(false), Notify::new());
        let give_way = async {
            let is_silent = timeout(NEW_FOR, answered.notified()).await.is_err();
            if is_silent && has_request.load(Relaxed) && route.is_loopback() {
                timeout(EMULATED_ANSWER_TIMEOUT, answered.notified()).await.ok();
            }
            drop(place);
            std::future::pending().await
        };
        let stream = InspectWriter::new(stream, |_| has_request.store(true, Relaxed));
        tokio::select! {
            _ = pipe.carry(InspectReader::new(stream, |_| answered.notify_one())) => {}
            () = give_way => {}
        }
    }

    fn places_at(&self, port: u16) -> Arc<Semaphore> {
        let new = || Arc::new(Semaphore::new(NEW_CONNECTIONS));
        self.new_connections.lock().entry(port).or_insert_with(new).clone()
    }
}
