//! Bounds connections, so that those with no token cannot keep out users or peers.
//!
//! Each begins in the lobby, where its time is short and a newcomer pushes out the oldest. A peer's
//! certificate takes it out, and a good token gives it one of a counted number of seats.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_model::Digest;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const STRANGERS: usize = 2048;
const SEATS: usize = 2048;
const SEATS_OF_A_HOLDER: usize = SEATS / 2;
/// Since it came, or since it last had a good answer on a route that needs no token.
const STAY: Duration = Duration::from_secs(30);

/// When a stranger must leave, and a number that tells it from others.
type Turn = (Instant, u64);

pub(crate) struct Lobby {
    /// The last number given out, and how to push out each stranger.
    strangers: Mutex<(u64, BTreeMap<Turn, Arc<Notify>>)>,
    seats: Mutex<HashMap<Holder, usize>>,
}

/// Whose seats are counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Holder {
    Token(Digest),
    Borrowers,
    /// Has the agent's own token, and always gets in.
    Operator,
}

/// One connection.
pub(crate) struct Visit {
    pub(crate) from: IpAddr,
    lobby: Arc<Lobby>,
    standing: Mutex<Standing>,
    pushed_out: Arc<Notify>,
}

enum Standing {
    Stranger(Turn),
    Seated(Holder),
}

impl Lobby {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { strangers: Mutex::default(), seats: Mutex::default() })
    }

    pub(crate) fn enter(self: &Arc<Self>, from: IpAddr) -> Arc<Visit> {
        let pushed_out = Arc::new(Notify::new());
        let standing = Mutex::new(Standing::Stranger(self.queue(&pushed_out)));
        Arc::new(Visit { from, lobby: self.clone(), standing, pushed_out })
    }

    fn queue(&self, pushed_out: &Arc<Notify>) -> Turn {
        let (number, strangers) = &mut *self.strangers.lock();
        if strangers.len() >= STRANGERS {
            strangers.pop_first().into_iter().for_each(|(_, oldest)| oldest.notify_one());
        }
        *number += 1;
        let turn = (Instant::now() + STAY, *number);
        strangers.insert(turn, pushed_out.clone());
        turn
    }

    fn leave(&self, standing: &Standing) {
        match standing {
            Standing::Stranger(turn) => drop(self.strangers.lock().1.remove(turn)),
            Standing::Seated(holder) => self.seats.lock().retain(|other, count| {
                *count -= usize::from(other == holder);
                *count > 0
            }),
        }
    }

    fn take_seat(&self, holder: Holder) -> bool {
        let mut seats = self.seats.lock();
        let has_room = seats.values().sum::<usize>() < SEATS
            && seats.get(&holder).is_none_or(|count| *count < SEATS_OF_A_HOLDER);
        let is_taken = has_room || holder == Holder::Operator;
        if is_taken {
            *seats.entry(holder).or_default() += 1;
        }
        is_taken
    }
}

impl Visit {
    /// Returns whether it has a seat.
    pub(crate) fn seat(&self, holder: Holder) -> bool {
        let mut standing = self.standing.lock();
        if matches!(*standing, Standing::Stranger(_)) {
            if !self.lobby.take_seat(holder) {
                return false;
            }
            self.lobby.leave(&std::mem::replace(&mut standing, Standing::Seated(holder)));
        }
        true
    }

    pub(crate) fn prolong(&self) {
        let mut standing = self.standing.lock();
        if matches!(*standing, Standing::Stranger(_)) {
            self.lobby.leave(&standing);
            *standing = Standing::Stranger(self.lobby.queue(&self.pushed_out));
        }
    }

    /// Returns when the connection must be closed, which for one with a seat is never.
    pub(crate) async fn overstayed(&self) {
        let deadline = || match *self.standing.lock() {
            Standing::Stranger((deadline, _)) => Some(deadline),
            Standing::Seated(_) => None,
        };
        while let Some(until) = deadline() {
            let is_pushed_out = timeout_at(until, self.pushed_out.notified()).await.is_ok();
            if deadline().is_some_and(|now| is_pushed_out || now == until) {
                return;
            }
        }
        std::future::pending().await
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.lobby.leave(self.standing.get_mut());
    }
}
