//! Bounds connections, so that clients with no token cannot keep out users or peers.
//!
//! A connection begins as anonymous. Its time is short, and when there are too many the oldest is
//! closed. A peer's certificate takes it out of these limits. A good token admits it for as long as
//! it lasts, and it then counts against that token's share.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_model::Digest;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const MAX_ANONYMOUS: usize = 2048;
const MAX_ADMITTED: usize = 2048;
const MAX_ADMITTED_PER_CLIENT: usize = MAX_ADMITTED / 2;
/// How long an anonymous connection may last, counted from its start, or from its last successful
/// request to a route that needs no token.
const ANONYMOUS_TIMEOUT: Duration = Duration::from_secs(30);

/// When an anonymous connection must close, and a serial number that makes the key unique.
type Deadline = (Instant, u64);

#[derive(Default)]
pub(crate) struct ConnectionLimiter {
    anonymous: Mutex<Anonymous>,
    admitted: Mutex<HashMap<ClientKey, usize>>,
}

#[derive(Default)]
struct Anonymous {
    last_serial: u64,
    /// How to close each connection, oldest first.
    evictions: BTreeMap<Deadline, Arc<Notify>>,
}

/// Whose connections are counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ClientKey {
    Token(Digest),
    Borrowers,
    /// Has the agent's own token, and is always admitted.
    Operator,
}

/// Counts one connection against the limits, until it is dropped.
pub(crate) struct ConnectionPermit {
    pub(crate) from: IpAddr,
    limiter: Arc<ConnectionLimiter>,
    state: Mutex<PermitState>,
    evicted: Arc<Notify>,
}

enum PermitState {
    Anonymous(Deadline),
    Admitted(ClientKey),
}

impl ConnectionLimiter {
    pub(crate) fn register(self: &Arc<Self>, from: IpAddr) -> Arc<ConnectionPermit> {
        let evicted = Arc::new(Notify::new());
        let state = Mutex::new(PermitState::Anonymous(self.add_anonymous(&evicted)));
        Arc::new(ConnectionPermit { from, limiter: self.clone(), state, evicted })
    }

    fn add_anonymous(&self, evicted: &Arc<Notify>) -> Deadline {
        let Anonymous { last_serial, evictions } = &mut *self.anonymous.lock();
        if evictions.len() >= MAX_ANONYMOUS {
            evictions.pop_first().into_iter().for_each(|(_, oldest)| oldest.notify_one());
        }
        *last_serial += 1;
        let deadline = (Instant::now() + ANONYMOUS_TIMEOUT, *last_serial);
        evictions.insert(deadline, evicted.clone());
        deadline
    }

    fn release(&self, state: &PermitState) {
        match state {
            PermitState::Anonymous(deadline) => {
                self.anonymous.lock().evictions.remove(deadline);
            }
            PermitState::Admitted(client) => self.admitted.lock().retain(|other, count| {
                *count -= usize::from(other == client);
                *count > 0
            }),
        }
    }

    fn try_admit(&self, client: ClientKey) -> bool {
        let mut admitted = self.admitted.lock();
        let has_room = admitted.values().sum::<usize>() < MAX_ADMITTED
            && admitted.get(&client).is_none_or(|count| *count < MAX_ADMITTED_PER_CLIENT);
        let is_admitted = has_room || client == ClientKey::Operator;
        if is_admitted {
            *admitted.entry(client).or_default() += 1;
        }
        is_admitted
    }
}

impl ConnectionPermit {
    /// Admits the connection, and counts it against `client`'s share. Call this once the connection
    /// has shown a good token. Returns false if there is no room.
    pub(crate) fn admit(&self, client: ClientKey) -> bool {
        let mut state = self.state.lock();
        if matches!(*state, PermitState::Anonymous(_)) {
            if !self.limiter.try_admit(client) {
                return false;
            }
            self.limiter.release(&std::mem::replace(&mut state, PermitState::Admitted(client)));
        }
        true
    }

    /// Starts an anonymous connection's time again.
    pub(crate) fn renew(&self) {
        let mut state = self.state.lock();
        if matches!(*state, PermitState::Anonymous(_)) {
            self.limiter.release(&state);
            *state = PermitState::Anonymous(self.limiter.add_anonymous(&self.evicted));
        }
    }

    /// Returns when the connection must be closed. For an admitted connection, that is never.
    pub(crate) async fn expired(&self) {
        let deadline = || match *self.state.lock() {
            PermitState::Anonymous((deadline, _)) => Some(deadline),
            PermitState::Admitted(_) => None,
        };
        while let Some(until) = deadline() {
            let is_evicted = timeout_at(until, self.evicted.notified()).await.is_ok();
            if deadline().is_some_and(|now| is_evicted || now == until) {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.limiter.release(self.state.get_mut());
    }
}
