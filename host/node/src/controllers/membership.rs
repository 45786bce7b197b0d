//! The agent's tick: it gossips, counts peers' silence, and starts repairs.

use std::sync::Arc;

use shoal_cluster::Write;
use shoal_membership::Transition;
use shoal_model::{Event, MemberId, Subject, format_duration};
use tokio::time::{MissedTickBehavior, interval};

use crate::ledger::Ledger;
use crate::replication::{Repair, Replicator};
use crate::rpc::Peers;
use crate::runtime::{Runtime, Signal};
use crate::services::Services;

const TICKS_PER_MINUTE: u64 = 60;

pub(crate) struct MembershipController {
    pub(crate) each_minute: Signal,
    pub(crate) each_tick: Signal,
    /// Some member has come, gone or been lost, so responsibility for VMs may have moved.
    pub(crate) changed: Signal,
    /// This agent has repaired after an absence, and may act for others again.
    pub(crate) caught_up: Signal,
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    repair: Arc<Repair>,
}

impl MembershipController {
    pub(super) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            each_minute: Default::default(),
            each_tick: Default::default(),
            changed: Default::default(),
            caught_up: Default::default(),
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            repair: services.repair.clone(),
        })
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut ticks = interval(shoal_membership::TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for tick in 0..=u64::MAX {
            ticks.tick().await;
            if tick % TICKS_PER_MINUTE == 0 {
                self.each_minute.emit(&());
            }
            self.each_tick.emit(&());
            self.peers.maintain_relays();
            self.ledger.check_disk().await.ok();
            let Some(pulses) = self.peers.gossip_round().await else { continue };
            self.report(self.peers.count_silence(&pulses));
            self.catch_up_if_due();
            if self.peers.poll_changed() {
                self.changed.emit(&());
            }
            self.repair.tick(&pulses);
        }
    }

    fn report(&self, transitions: Vec<(MemberId, Transition)>) {
        let event = |(member, transition)| self.event_for(member, transition);
        let events = Vec::from_iter(transitions.into_iter().filter_map(event));
        if !events.is_empty() {
            let replicator = self.replicator.clone();
            self.rt.spawn(async move {
                _ = replicator.publish(Write { events, ..Write::default() }).await
            });
        }
    }

    /// The event for a member's transition. Every agent notices a transition, and only the first
    /// keeper of the member's name makes the event.
    fn event_for(&self, member: MemberId, transition: Transition) -> Option<Event> {
        let view = self.peers.view();
        let (reason, message) = match transition {
            Transition::Unreachable => ("unreachable", "is unreachable".into()),
            Transition::Returned => ("returned", "is back".into()),
            Transition::Lost => {
                let silence = format_duration(view.index.settings.lost_after);
                let message = format!("is lost: silent for {silence}");
                tracing::warn!(%member, "{} {message}", view.name_of(member));
                ("lost", message)
            }
        };
        let name = &view.index.fleet.member(member)?.1.name;
        let reporter = view.keepers(name.as_bytes()).into_iter().find(|keeper| *keeper != member);
        let event =
            if transition == Transition::Returned { Runtime::event } else { Runtime::warning };
        (reporter == Some(view.me) && view.membership.sees_half())
            .then(|| event(&self.rt, Subject::host(name), reason, message))
    }

    /// Repairs after an absence, so as not to act on VMs that others have taken over meanwhile.
    fn catch_up_if_due(self: &Arc<Self>) {
        let Some(catch_up) = self.peers.view().membership.needed_catch_up() else { return };
        let this = self.clone();
        self.repair.begin_catch_up(move || {
            if this.peers.handle_catch_up(catch_up) {
                this.caught_up.emit(&());
            }
        });
    }
}
