//! Paces the logins to one guest, so that its SSH server turns none away.
//!
//! While logins succeed, a few go at once. Before that, and after a failure, one goes at a time,
//! and the sessions that were waiting for it share its failure.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use super::handshake::{self, Connection, Fault};
use super::{HostKeys, Server};
use crate::Quoted;

/// The most logins at once. dropbear allows five logins at once from one address, and OpenSSH ten
/// in total. A script's process logs in separately, so one place is left for it.
const CONCURRENT_LOGINS: usize = 4;
/// After this many refusals in a row, each penalty is left to run out before the next login.
/// OpenSSH 9.8 adds 5 s to an address's penalty for each refused login, and shuts it out past 15 s.
const UNPACED_REFUSALS: u32 = 2;
const REFUSAL_GAP: Duration = Duration::from_secs(6);
/// A dropped connection is retried, since other clients may briefly fill the server's login slots.
const TRIES_WHEN_DROPPED: u32 = 10;
const DROPPED_GAP: Duration = Duration::from_millis(500);

pub struct Logins {
    host_keys: Mutex<HostKeys>,
    places: Semaphore,
    /// Makes logins go one at a time until one succeeds, and again after a failure.
    probing: Mutex<()>,
    history: parking_lot::Mutex<History>,
}

#[derive(Default)]
struct History {
    has_succeeded_last: bool,
    refusals: u32,
    paused_until: Option<Instant>,
    /// When the last session's probe began, and why it failed.
    failed_probe: Option<(Instant, Quoted)>,
}

impl Logins {
    pub fn new(host_keys: HostKeys) -> Self {
        Self {
            host_keys: Mutex::new(host_keys),
            places: Semaphore::new(CONCURRENT_LOGINS),
            probing: Mutex::default(),
            history: Default::default(),
        }
    }

    /// The keys as they are now, for a script's process.
    pub async fn host_keys(&self) -> HostKeys {
        self.host_keys.lock().await.clone()
    }

    /// Forgets the pinned host keys. The next login that succeeds pins whatever keys it finds.
    pub async fn forget_host_keys(&self) -> Result<()> {
        self.host_keys.lock().await.forget().await?;
        *self.history.lock() = History::default();
        Ok(())
    }

    /// Logs in for a session. Retries dropped connections, since a failure ends the session.
    pub(crate) async fn log_in(&self, server: &Server) -> Result<Connection> {
        self.take_turn(server, TRIES_WHEN_DROPPED).await
    }

    /// Makes a single attempt to log in, for a caller that does its own retrying.
    pub(crate) async fn log_in_once(&self, server: &Server) -> Result<Connection> {
        self.take_turn(server, 1).await
    }

    async fn take_turn(&self, server: &Server, tries: u32) -> Result<Connection> {
        let arrived = Instant::now();
        let _place = self.places.acquire().await?;
        let probe = Some(self.probing.lock().await);
        let (probe, paused_until) = {
            let history = self.history.lock();
            if let Some((_, cause)) = history.failed_probe.as_ref().filter(|it| it.0 >= arrived) {
                bail!(cause.clone());
            }
            (probe.filter(|_| !history.has_succeeded_last), history.paused_until)
        };
        if let Some(time) = paused_until {
            sleep_until(time).await;
        }
        let began = Instant::now();
        let outcome = self.attempt(server, tries).await;
        let history = &mut *self.history.lock();
        let error = match outcome {
            Ok(connection) => {
                *history = History { has_succeeded_last: true, ..History::default() };
                return Ok(connection);
            }
            Err(Fault::Silent(error) | Fault::Dropped(error)) => error,
            Err(Fault::Refused(error) | Fault::Stalled(error)) => {
                history.refusals += 1;
                history.paused_until =
                    (history.refusals >= UNPACED_REFUSALS).then(|| Instant::now() + REFUSAL_GAP);
                error
            }
        };
        history.has_succeeded_last = false;
        if probe.is_some() && tries > 1 {
            history.failed_probe = Some((began, Quoted::copy_of(&error)));
        }
        Err(error)
    }

    async fn attempt(&self, server: &Server, mut tries: u32) -> Result<Connection, Fault> {
        let pinned =
            self.host_keys.lock().await.pinned_keys(server).await.map_err(Fault::Silent)?;
        let (connection, keys) = loop {
            match handshake::log_in(server, &pinned).await {
                Err(Fault::Dropped(_)) if tries > 1 => tries -= 1,
                // Nothing has run yet, so one more try is safe, and a new connection may get through.
                Err(Fault::Stalled(_)) if tries > 1 => tries = 1,
                outcome => break outcome?,
            }
            sleep(DROPPED_GAP).await;
        };
        let pin = async {
            let mut host_keys = self.host_keys.lock().await;
            // Check again, since a concurrent login may have pinned keys during the handshake.
            let latest = host_keys.pinned_keys(server).await?;
            if !latest.is_empty() && !keys.first().is_some_and(|used| latest.contains(used)) {
                return Err(anyhow!("its SSH host key changed during the login; try again"));
            }
            host_keys.pin(server, &keys).await
        };
        pin.await.map(|()| connection).map_err(Fault::Silent)
    }
}
