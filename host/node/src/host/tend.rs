//! Gives each VM on this agent's hosts a tender.
//!
//! A VM has at most one tender, which alone calls its provider and writes its claim. A tender ends
//! when its VM needs nothing, and any change to the VM's goal starts another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use shoal_cluster::kinds::Answer;
use shoal_cluster::{Marks, Standing, Write};
use shoal_model::Uid;
use shoal_placement::backoff;
use tokio::sync::{Notify, Semaphore};

use super::holding::Holding;
use super::{Hosts, Place};
use crate::Node;
use crate::error::Result;
use crate::node::{State, nap};

/// A keeper sees an assignment before the name is surely taken, so a host waits to be asked. If
/// the placer has died, it answers by itself after this long.
const UNASKED_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A round takes many times the memory of a tender that waits.
const ROUNDS_AT_ONCE: usize = 512;
const RESUMED_AT_ONCE: usize = 64;

pub(super) struct Tender {
    wake: Arc<Notify>,
    /// Something changed after it last looked.
    stale: bool,
    /// The placer is waiting for an answer.
    urged: bool,
}

/// What a tender carries from one round to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) holding: Option<Box<Holding>>,
    pub(super) failures: u64,
    /// When its provider was last asked about another size.
    pub(super) quoted_at: Option<std::time::Instant>,
    /// Its last round ran to its end, so the holding is as the guest then was.
    pub(super) has_looked: bool,
    /// The boot before which its provider's list was seen to have it.
    pub(super) listed_for: Option<u32>,
    /// How often the list has had it when a step said that it was absent.
    pub(super) relists: u8,
    unasked_since: Option<tokio::time::Instant>,
}

impl Node {
    /// Wakes the VM's tender, if the VM concerns one of this agent's hosts.
    pub(crate) fn review_hosting(self: &Arc<Self>, state: &mut State, uid: Uid) {
        let target = state.index.vm(uid).and_then(|entry| entry.target.as_ref());
        if target.is_some_and(|target| target.agent == self.me)
            || state.hosts.holds(uid)
            || state.hosts.tenders.contains_key(&uid)
        {
            self.wake_tender(state, uid);
        }
    }

    /// Wakes the tenders of copies that may have to give way, and of all when the agent starts.
    pub(crate) fn review_holdings(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.hosts.is_tended, true) {
            state.hosts.resumed = state.hosts.held.keys().copied().collect();
            self.resume_all(state);
            return self.review_found(state);
        }
        let is_contested = |uid: &Uid| {
            let target = state.index.vm(*uid).and_then(|entry| entry.target.as_ref());
            target.is_some_and(|target| target.agent != self.me)
        };
        let uids: Vec<_> = state.hosts.held.keys().copied().filter(is_contested).collect();
        uids.into_iter().for_each(|uid| self.wake_tender(state, uid));
    }

    /// Wakes the tender of each VM that is held.
    pub(super) fn resume_all(self: &Arc<Self>, state: &mut State) {
        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for (uid, place) in &state.hosts.held {
            by_place.entry(place.clone()).or_default().push(*uid);
        }
        for (place, uids) in by_place {
            self.spawn(self.clone().resume(state.hosts.rounds_at(place), uids));
        }
    }

    /// Wakes one provider's VMs no faster than they get their turns.
    async fn resume(self: Arc<Self>, rounds: Arc<Semaphore>, uids: Vec<Uid>) {
        for some in uids.chunks(RESUMED_AT_ONCE) {
            drop(rounds.acquire().await);
            some.iter().for_each(|uid| self.wake_tender(&mut self.state.lock(), *uid));
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn wake_tender(self: &Arc<Self>, state: &mut State, uid: Uid) {
        if let Some(tender) = state.hosts.tenders.get_mut(&uid) {
            tender.stale = true;
            tender.wake.notify_one();
        } else {
            let wake = Arc::new(Notify::new());
            state
                .hosts
                .tenders
                .insert(uid, Tender { wake: wake.clone(), stale: false, urged: false });
            self.spawn(self.clone().tend(uid, wake));
        }
    }

    pub(super) fn urge(self: &Arc<Self>, uid: Uid) {
        let mut state = self.state.lock();
        self.review_hosting(&mut state, uid);
        if let Some(tender) = state.hosts.tenders.get_mut(&uid) {
            tender.urged = true;
        }
    }

    async fn tend(self: Arc<Self>, uid: Uid, wake: Arc<Notify>) {
        let mut memory = Memory::default();
        loop {
            let turn = match self.rounds_for(uid) {
                Some(rounds) => rounds.acquire_owned().await.ok(),
                None => None,
            };
            // This round sees every change so far, so none of them calls for another.
            self.state.lock().hosts.tenders.entry(uid).and_modify(|tender| tender.stale = false);
            wake.notified().now_or_never();
            let pause = Box::pin(self.tend_once(uid, &mut memory)).await;
            drop(turn);
            let pause = pause.unwrap_or_else(|error| {
                tracing::warn!("VM {uid} cannot be tended for now: {error}");
                Some(memory.retry())
            });
            if pause.is_some() {
                nap(&wake, pause).await;
            }
            let tenders = &mut self.state.lock().hosts.tenders;
            let stale = tenders.get(&uid).is_some_and(|tender| tender.stale);
            if pause.is_none() && !stale {
                tenders.remove(&uid);
                return;
            }
        }
    }

    /// None for a VM that is not held yet, whose placer may be waiting.
    fn rounds_for(&self, uid: Uid) -> Option<Arc<Semaphore>> {
        let hosts = &mut self.state.lock().hosts;
        Some(hosts.rounds_at(hosts.held.get(&uid)?.clone()))
    }

    /// Returns when to look again, if at all.
    async fn tend_once(
        self: &Arc<Self>,
        uid: Uid,
        memory: &mut Memory,
    ) -> Result<Option<Duration>> {
        let is_held = self.state.lock().hosts.held.contains_key(&uid);
        if is_held && memory.holding.is_none() {
            memory.holding = self.read_holding(uid).await?.map(Box::new);
        }
        if memory.holding.is_none() {
            memory.holding = self.adopt(uid).await?.map(Box::new);
        }
        if memory.holding.is_none() {
            let pause = self.consider(uid, memory).await?;
            if memory.holding.is_none() {
                return Ok(pause);
            }
        }
        self.drive(uid, memory).await
    }

    /// Deals with a VM that no host here holds.
    async fn consider(self: &Arc<Self>, uid: Uid, memory: &mut Memory) -> Result<Option<Duration>> {
        let (removal, unanswered, urged) = {
            let state = self.state.lock();
            let entry = state.index.vm(uid);
            let Some(entry) = entry.filter(|entry| {
                entry.target.as_ref().is_some_and(|target| target.agent == self.me)
            }) else {
                return Ok(None);
            };
            // After a refusal its placer may have sent it on, and a mark would end it there, busy or not.
            if entry.may_finish && matches!(entry.standing(), Standing::Refused) {
                return Ok(None);
            }
            let urged = state.hosts.tenders.get(&uid).is_some_and(|tender| tender.urged);
            let release = entry.target.as_ref().zip(entry.assignment);
            let release = release.filter(|_| self.may_finish_elsewhere(&state, entry));
            let removal = entry.deleting.then(|| release.map(|(to, id)| (to.host.clone(), id)));
            (removal, self.owes_answer(&state, uid), urged)
        };
        if let Some(release) = removal {
            let release = release.map(|(host, id)| self.claim(uid, &host, id, Answer::Released));
            self.publish(Write::of([release.unwrap_or_else(|| Marks::of(uid))])).await?;
        } else if unanswered {
            let waited =
                memory.unasked_since.get_or_insert_with(tokio::time::Instant::now).elapsed();
            if !urged && waited < UNASKED_PATIENCE {
                return Ok(Some(UNASKED_PATIENCE - waited));
            }
            if self.may_be_twin(uid).await? {
                return Ok(Some(LONGEST_RETRY));
            }
            memory.holding = self.admit(uid).await?.map(Box::new);
        }
        Ok(None)
    }
}

impl Hosts {
    fn rounds_at(&mut self, place: Place) -> Arc<Semaphore> {
        self.rounds.entry(place).or_insert_with(|| Semaphore::new(ROUNDS_AT_ONCE).into()).clone()
    }
}

impl Memory {
    pub(super) fn retry(&mut self) -> Duration {
        self.failures += 1;
        backoff(FIRST_RETRY, self.failures - 1, LONGEST_RETRY)
    }
}
