//! The links that an outbound-only agent keeps. The members at their other ends are its relays.
//!
//! The agent dials listeners in rendezvous order, so that many such agents spread evenly, and it
//! dials nowhere else. A link that works is kept, since streams may be on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_membership::rank_keepers;
use shoal_model::{MemberId, backoff};
use tokio::time::timeout;

use super::Peers;
use super::messages::Request;
use crate::runtime::instant;

pub(super) const RELAYS: usize = 3;
/// How long a relay may be idle before it is called. This is far below any NAT's idle limit, since
/// the same call finds a mapping that was silently dropped.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a start waits for its first relay.
const FIRST_RELAY_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_REDIAL: Duration = Duration::from_millis(250);
const LONGEST_REDIAL: Duration = Duration::from_secs(30);
const LONGEST_REDIAL_WHEN_CUT_OFF: Duration = Duration::from_secs(2);
/// Most members' addresses may lead nowhere from here, and each such dial takes the whole timeout.
/// So after failures, up to this many more are dialled at once.
const SPARE_DIALS: usize = 16;

#[derive(Default)]
pub(super) struct Relays {
    /// Oldest first.
    kept: Vec<Relay>,
    dials: BTreeMap<MemberId, Dial>,
}

struct Relay {
    member: MemberId,
    /// The relay is not used until it answers again. If it never does, its link closes by itself.
    is_silent: bool,
    is_being_checked: bool,
}

#[derive(Default)]
struct Dial {
    is_under_way: bool,
    failures: u64,
    failed_at: Option<Instant>,
}

impl Relays {
    /// Lets a member be dialled again at once. This is for one that has come into sight by way of
    /// others, and so may just have started again.
    pub(super) fn clear_back_off(&mut self, member: MemberId) {
        self.dials.entry(member).and_modify(|dial| dial.failed_at = None);
    }

    fn get(&mut self, member: MemberId) -> Option<&mut Relay> {
        self.kept.iter_mut().find(|relay| relay.member == member)
    }

    /// Removes a relay, and returns whether the member was one.
    fn remove(&mut self, member: MemberId) -> bool {
        self.kept.extract_if(.., |relay| relay.member == member).count() > 0
    }

    fn dials_under_way(&self) -> usize {
        self.dials.values().filter(|dial| dial.is_under_way).count()
    }
}

impl Peers {
    /// Dials this agent's first relays. Returns at the first link, or when there is none to be had
    /// for now.
    pub(crate) async fn find_relays(self: &Arc<Self>) {
        self.dial_relays(false);
        let is_done =
            || !self.working_relays().is_empty() || self.relays.lock().dials_under_way() == 0;
        self.ledger.wait_until(FIRST_RELAY_TIMEOUT, is_done).await;
    }

    /// Drops dead relays, keeps the others alive, and dials for more. Call it once a tick.
    pub(crate) fn maintain_relays(self: &Arc<Self>) {
        let members = Vec::from_iter(self.relays.lock().kept.iter().map(|relay| relay.member));
        for member in members {
            if !self.ledger.index().fleet.listens(member) || !self.network.is_linked(member) {
                self.drop_relay(member);
            }
        }
        self.check_relays(KEEP_ALIVE);
        // The relays may all be on the smaller side of a partition that this agent can see across.
        let is_in_minority = !self.membership.read().sees_half();
        self.dial_relays(is_in_minority);
    }

    pub(super) fn working_relays(&self) -> Vec<MemberId> {
        let relays = self.relays.lock();
        relays.kept.iter().filter(|relay| !relay.is_silent).map(|relay| relay.member).collect()
    }

    pub(super) fn drop_relay(self: &Arc<Self>, member: MemberId) {
        if self.relays.lock().remove(member) {
            self.network.hang_up(member);
            self.probe(member);
            self.after_losing_relay();
        }
    }

    /// Marks a relay as silent. Does nothing unless the member is one of this agent's relays.
    pub(super) fn note_silent_relay(self: &Arc<Self>, member: MemberId) {
        let mark = |relay: &mut Relay| !std::mem::replace(&mut relay.is_silent, true);
        if self.relays.lock().get(member).is_some_and(mark) {
            self.after_losing_relay();
        }
    }

    fn after_losing_relay(self: &Arc<Self>) {
        if self.working_relays().is_empty() {
            let peers = self.view().peers_in_sight();
            for member in peers {
                self.lose_sight(member, "no member that listens answers this agent");
            }
        }
        // Whatever took one link has most often taken them all.
        self.check_relays(Duration::ZERO);
        self.dial_relays(false);
    }

    /// With one relay too many, this drops the newest, or with `drops_oldest` the oldest.
    fn after_gaining_relay(self: &Arc<Self>, drops_oldest: bool) {
        let working = self.working_relays();
        if working.len() > RELAYS {
            let spare = working[if drops_oldest { 0 } else { RELAYS }];
            self.relays.lock().remove(spare);
            self.network.hang_up(spare);
        }
        // Only listeners are probed. Gossip will show which of the other members are there.
        let listeners = self.view().other_listeners();
        for member in listeners.into_iter().filter(|member| !self.sees(*member)) {
            self.probe(member);
        }
    }

    /// Calls each relay that is silent, or has not answered for `idle`.
    fn check_relays(self: &Arc<Self>, idle: Duration) {
        for relay in &mut self.relays.lock().kept {
            let answered_at = self.with_route(relay.member, |route| route.link_answered_at);
            if (relay.is_silent || answered_at.is_none_or(|at| instant() >= at + idle))
                && !std::mem::replace(&mut relay.is_being_checked, true)
            {
                self.rt.spawn(self.clone().check_relay(relay.member));
            }
        }
    }

    async fn check_relay(self: Arc<Self>, member: MemberId) {
        let call = async { self.exchange_on_link(&self.link_to(member)?, &Request::Run).await };
        let watched = async {
            tokio::select! {
                biased;
                outcome = call => outcome.is_ok(),
                _ = self.watch_link(member, false) => false,
            }
        };
        // If the time runs out, the relay is slow and still answers pings.
        let is_there = timeout(DIAL_TIMEOUT, watched).await.unwrap_or(true);
        if !is_there {
            self.note_silent_relay(member);
        }
        let has_recovered = self.relays.lock().get(member).is_some_and(|relay| {
            relay.is_being_checked = false;
            is_there && std::mem::take(&mut relay.is_silent)
        });
        if has_recovered {
            self.after_gaining_relay(false);
        }
    }

    /// Dials as many listeners as the agent lacks relays. With `may_trade`, an agent that has
    /// enough still dials one that is out of sight, to use in place of a relay.
    fn dial_relays(self: &Arc<Self>, may_trade: bool) {
        let lacking = RELAYS.saturating_sub(self.working_relays().len());
        if !self.is_outbound_only() || (lacking == 0 && !may_trade) {
            return;
        }
        let longest = if lacking == RELAYS { LONGEST_REDIAL_WHEN_CUT_OFF } else { LONGEST_REDIAL };
        let (view, mut relays) = (self.view(), self.relays.lock());
        let Relays { kept, dials } = &*relays;
        let failures = |member: &MemberId| dials.get(member).map_or(0, |dial| dial.failures);
        let is_due = |dial: &Dial| {
            let pause = backoff(FIRST_REDIAL, dial.failures, longest);
            !dial.is_under_way && dial.failed_at.is_none_or(|at| instant() >= at + pause)
        };
        let candidates = view.other_listeners().into_iter().filter(|member| {
            !kept.iter().any(|relay| relay.member == *member)
                && dials.get(member).is_none_or(is_due)
                && (lacking > 0 || !view.sees(*member))
        });
        let mut wanted = rank_keepers(self.rt.me.0, candidates);
        wanted.sort_by_key(|member| (failures(member), !view.sees(*member)));
        let spare = dials.values().filter(|dial| dial.failures > 0).count().min(SPARE_DIALS);
        wanted.truncate((lacking.max(1) + spare).saturating_sub(relays.dials_under_way()));
        for member in wanted {
            relays.dials.entry(member).or_default().is_under_way = true;
            self.rt.spawn(self.clone().dial(member, lacking == 0));
        }
    }

    async fn dial(self: Arc<Self>, member: MemberId, is_trade: bool) {
        let call = async {
            let contact = self.contact(member)?;
            let outcome = self.exchange_on_link(&contact, &Request::Run).await;
            outcome.inspect_err(|cause| tracing::debug!("no link to {member}: {cause}")).ok()
        };
        let is_linked = matches!(timeout(DIAL_TIMEOUT, call).await, Ok(Some(_)));
        let earlier = self.relays.lock().dials.remove(&member).unwrap_or_default();
        if is_linked {
            let relay = Relay { member, is_silent: false, is_being_checked: false };
            self.relays.lock().kept.push(relay);
            tracing::info!("linked to {}", self.view().name_of(member));
            let is_in_minority = !self.membership.read().sees_half();
            self.after_gaining_relay(is_trade && is_in_minority);
        } else {
            let (failures, failed_at) = (earlier.failures + 1, Some(instant()));
            let dial = Dial { is_under_way: false, failures, failed_at };
            self.relays.lock().dials.insert(member, dial);
            self.network.hang_up(member);
        }
        self.dial_relays(false);
        // `find_relays` waits for the end of a dial.
        self.ledger.wake_waiters();
    }
}
