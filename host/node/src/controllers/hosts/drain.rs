//! Empties a host that drains, by giving its VMs their turns to be evicted.
//!
//! A VM that may be replaced gets its turn once another host has room for it. A busy VM stays. At
//! an offer's deadline all the rest are abandoned. An operator's drain has no deadline, and leaves
//! pools' VMs to the pool controller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shoal_cluster::{PlacementState, VmEntry};
use shoal_model::upkeep::Fate;
use shoal_model::{Name, Uid};
use tokio::time::sleep;

use super::local::LocalHosts;
use super::vms::VmController;
use crate::ledger::Ledger;
use crate::rpc::Peers;
use crate::rules::{drain_fate, has_placer};
use crate::runtime::{Runtime, Stage, instant};
use crate::scheduler::{Destination, Scheduler};
use crate::services::Services;

/// How often a drain is looked at, since its deadline may be brought forward.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const POLL_INTERVAL_WITHOUT_DEADLINE: Duration = Duration::from_secs(1);
/// The longest that VMs which found no other host wait before they look again.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);
/// A drain with no deadline always counts as having this long left. So a VM that never starts on
/// its new host holds up the next VM only for a while.
const TIME_WITHOUT_DEADLINE: Duration = Duration::from_secs(1200);

pub(crate) struct Drains {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    scheduler: Arc<Scheduler>,
    local: Arc<LocalHosts>,
    vms: Arc<VmController>,
    /// The hosts that a task is emptying.
    emptying: Mutex<BTreeSet<Name>>,
}

impl Drains {
    pub(super) fn new(
        services: &Services,
        local: &Arc<LocalHosts>,
        vms: &Arc<VmController>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            scheduler: services.scheduler.clone(),
            local: local.clone(),
            vms: vms.clone(),
            emptying: Default::default(),
        })
    }

    /// Starts a task for each host that drains and still has VMs.
    pub(crate) fn review(self: &Arc<Self>) {
        let hosts = Vec::from_iter(self.local.lock().hosts.keys().cloned());
        for host in hosts {
            if self.local.drain_cause(&host).is_some()
                && !self.local.lock().remaining_on(&host).is_empty()
                && self.emptying.lock().insert(host.clone())
            {
                self.rt.spawn(self.clone().empty_host(host));
            }
        }
    }

    async fn empty_host(self: Arc<Self>, host: Name) {
        let mut searched_at = None::<Instant>;
        loop {
            let remaining = self.local.lock().remaining_on(&host);
            let Some(left) = self.time_left(&host).filter(|_| !remaining.is_empty()) else { break };
            let is_due =
                searched_at.is_none_or(|at| instant() - at >= SEARCH_INTERVAL.min(left / 4));
            if left.is_zero() && self.vms.has_resumed() {
                remaining.into_iter().for_each(|uid| self.vms.enqueue(uid));
            } else if !left.is_zero() && is_due && self.rt.has_reached(Stage::Serving) {
                self.move_out(&host, remaining).await;
                searched_at = Some(instant());
            }
            sleep(if left == TIME_WITHOUT_DEADLINE {
                POLL_INTERVAL_WITHOUT_DEADLINE
            } else {
                POLL_INTERVAL
            })
            .await;
        }
        self.emptying.lock().remove(&host);
        self.local.mark_advert_stale();
    }

    /// The time that a host's drain has left. None unless the host drains.
    fn time_left(&self, host: &Name) -> Option<Duration> {
        let drain = self.local.drain_cause(host)?;
        Some(self.local.until_deadline(&drain).unwrap_or(TIME_WITHOUT_DEADLINE))
    }

    /// Moves VMs one at a time, so that a pool keeps its other VMs and no two count on the same
    /// room. No VM is waited for beyond its share of the time that is left.
    async fn move_out(&self, host: &Name, mut uids: Vec<Uid>) {
        uids.retain(|uid| self.may_leave(host, *uid));
        while let Some(uid) = uids.pop() {
            if !(self.has_destination(uid).await
                && self.local.has_vm(uid)
                && self.may_leave(host, uid))
            {
                continue;
            }
            self.local.with_host(host, |host| host.leaving = Some(uid));
            self.vms.enqueue(uid);
            let (began, shares) = (instant(), u32::try_from(uids.len() + 2).unwrap_or(u32::MAX));
            let has_time = || {
                let (spent, left) = (instant() - began, self.time_left(host).unwrap_or_default());
                spent < (spent + left) / shares
            };
            while has_time()
                && !self.ledger.wait_until(POLL_INTERVAL, || self.is_turn_over(host, uid)).await
            {
            }
            // If the VM is still here, room elsewhere is checked afresh before its next turn.
            self.local.with_host(host, |host| host.leaving = None);
        }
    }

    async fn has_destination(&self, uid: Uid) -> bool {
        let Ok(Some(intent)) = self.ledger.intent(uid).await else { return false };
        let mut destination = self.scheduler.find_destination(uid, &intent.spec, true).await;
        // Most pulls find the image there already, and end at once.
        if matches!(destination, Destination::Pulling) {
            sleep(POLL_INTERVAL).await;
            destination = self.scheduler.find_destination(uid, &intent.spec, true).await;
        }
        matches!(destination, Destination::Ready)
    }

    fn is_turn_over(&self, host: &Name, uid: Uid) -> bool {
        match self.ledger.index().vm(uid).map(VmEntry::placement_state) {
            Some(PlacementState::Admitted(claim, copy)) if claim.host != *host => {
                copy.is_ready || copy.ended
            }
            // A VM that has become busy passes its turn on.
            Some(PlacementState::Admitted(_, copy)) => {
                copy.yielded.is_none() && !self.may_leave(host, uid)
            }
            Some(PlacementState::Unanswered(_) | PlacementState::Refused) => false,
            _ => true,
        }
    }

    fn may_leave(&self, host: &Name, uid: Uid) -> bool {
        let view = self.peers.view();
        let Some((entry, drain)) = view.index.vm(uid).zip(self.local.drain_cause(host)) else {
            return false;
        };
        let fate = drain_fate(&view.index, entry).0;
        let is_due = match drain.deadline {
            Some(_) => fate != Fate::Busy,
            // With no deadline, nothing is worth leaving a VM without a host.
            None => entry.owner().is_none() && fate == Fate::Moving && has_placer(&view, entry),
        };
        let is_here = matches!(entry.placement_state(),
            PlacementState::Admitted(claim, copy) if claim.agent == view.me && copy.yielded.is_none());
        is_here && is_due && entry.moves_when_drained()
    }
}
