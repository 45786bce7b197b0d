//! The links that an outbound-only agent keeps. The members at their other ends are its relays.
//!
//! It dials members that listen in rendezvous order, so that many such agents spread evenly, and
//! it dials nowhere else. A link that works is kept, since streams may be on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::rank_keepers;
use shoal_model::MemberId;
use shoal_placement::backoff;
use tokio::time::timeout;

use super::{Peers, Request};
use crate::Node;
use crate::node::{State, instant};

pub(super) const RELAYS: usize = 3;
/// Far below any NAT's idle limit, since this also finds a mapping that was dropped in silence.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a start waits for its first relay.
const START_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_DIAL_GAP: Duration = Duration::from_millis(250);
const LONGEST_DIAL_GAP: Duration = Duration::from_secs(30);
const LONGEST_GAP_WHEN_CUT_OFF: Duration = Duration::from_secs(2);
/// Most members may have addresses that lead nowhere from here, and each costs the whole patience.
const SPARE_DIALS: usize = 16;

#[derive(Default)]
pub(super) struct Relays {
    /// The oldest is first.
    kept: Vec<Relay>,
    dials: BTreeMap<MemberId, Dial>,
}

struct Relay {
    member: MemberId,
    /// It is not used until it answers again. If it never does, its link closes by itself.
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
    /// It has come into sight by way of others, so it may just have started again.
    pub(super) fn forgive(&mut self, member: MemberId) {
        self.dials.entry(member).and_modify(|dial| dial.failed_at = None);
    }

    fn get(&mut self, member: MemberId) -> Option<&mut Relay> {
        self.kept.iter_mut().find(|relay| relay.member == member)
    }

    fn dials_under_way(&self) -> usize {
        self.dials.values().filter(|dial| dial.is_under_way).count()
    }
}

impl Peers {
    pub(super) fn sound_relays(&self) -> impl Iterator<Item = MemberId> {
        self.relays.kept.iter().filter(|relay| !relay.is_silent).map(|relay| relay.member)
    }

    fn is_cut_off(&self) -> bool {
        self.sound_relays().next().is_none()
    }
}

impl Node {
    /// Returns at the first link, or when there is none to be had for now.
    pub(crate) async fn find_relays(self: &Arc<Self>) {
        self.seek_relays(&mut self.state.lock(), false);
        let is_done =
            |state: &State| !state.peers.is_cut_off() || state.peers.relays.dials_under_way() == 0;
        self.await_state(START_PATIENCE, is_done).await;
    }

    /// Runs once a tick.
    pub(super) fn tend_relays(self: &Arc<Self>) {
        let members = Vec::from_iter(self.state.lock().peers.relays.kept.iter().map(|r| r.member));
        for member in members {
            let listens = self.state.lock().index.fleet.listens(member);
            if !listens || !self.world.network.is_linked(member) {
                self.drop_relay(member);
            }
        }
        let state = &mut *self.state.lock();
        self.check_relays(state, KEEP_ALIVE);
        // Its relays may all be on the smaller side of a partition that it can see across.
        self.seek_relays(state, !state.peers.sees_half());
    }

    pub(super) fn drop_relay(self: &Arc<Self>, member: MemberId) {
        let mut state = self.state.lock();
        if state.peers.relays.get(member).is_some() {
            state.peers.relays.kept.retain(|relay| relay.member != member);
            self.world.network.hang_up(member);
            self.probe(&mut state, member);
            self.after_losing_relay(&mut state);
        }
    }

    /// Does nothing unless the member is one of this agent's relays.
    pub(super) fn note_silent_relay(self: &Arc<Self>, member: MemberId) {
        let mut state = self.state.lock();
        if let Some(relay) = state.peers.relays.get(member)
            && !std::mem::replace(&mut relay.is_silent, true)
        {
            self.after_losing_relay(&mut state);
        }
    }

    fn after_losing_relay(self: &Arc<Self>, state: &mut State) {
        if state.peers.is_cut_off() {
            for member in self.peers_in_sight(state) {
                self.lose_sight(state, member, "no member that listens answers this agent");
            }
        }
        // What took one link has most often taken all.
        self.check_relays(state, Duration::ZERO);
        self.seek_relays(state, false);
    }

    fn after_gaining_relay(self: &Arc<Self>, state: &mut State, is_oldest_spare: bool) {
        let sound: Vec<_> = state.peers.sound_relays().collect();
        if sound.len() > RELAYS {
            let spare = sound[if is_oldest_spare { 0 } else { RELAYS }];
            state.peers.relays.kept.retain(|relay| relay.member != spare);
            self.world.network.hang_up(spare);
        }
        // Gossip will show which of the other members are there.
        let unseen = state.index.fleet.listeners().filter(|member| !self.sees(state, *member));
        for member in Vec::from_iter(unseen) {
            self.probe(state, member);
        }
    }

    /// Calls each relay that is silent, or has not answered for `gap`.
    fn check_relays(self: &Arc<Self>, state: &mut State, gap: Duration) {
        let Peers { relays, known, .. } = &mut state.peers;
        for relay in &mut relays.kept {
            let answered_at = known.get(&relay.member).and_then(|peer| peer.link_answered_at);
            if (relay.is_silent || answered_at.is_none_or(|at| instant() >= at + gap))
                && !std::mem::replace(&mut relay.is_being_checked, true)
            {
                self.spawn(self.clone().check_relay(relay.member));
            }
        }
    }

    async fn check_relay(self: Arc<Self>, member: MemberId) {
        let call = async { self.exchange_on_link(&self.link_to(member)?, &Request::Run).await };
        let watched = async {
            tokio::select! {
                biased;
                outcome = call => outcome.is_ok(),
                _ = self.await_silence(member, false) => false,
            }
        };
        // If the time runs out, it is slow and still answers pings.
        let is_there = timeout(PATIENCE, watched).await.unwrap_or(true);
        if !is_there {
            self.note_silent_relay(member);
        }
        let mut state = self.state.lock();
        let Some(relay) = state.peers.relays.get(member) else { return };
        relay.is_being_checked = false;
        if is_there && std::mem::take(&mut relay.is_silent) {
            self.after_gaining_relay(&mut state, false);
        }
    }

    /// Dials as many as it lacks. With `widens`, it would trade a relay for a member out of sight.
    fn seek_relays(self: &Arc<Self>, state: &mut State, widens: bool) {
        let lacking = RELAYS.saturating_sub(state.peers.sound_relays().count());
        if !self.is_outbound_only() || (lacking == 0 && !widens) {
            return;
        }
        let longest = if lacking == RELAYS { LONGEST_GAP_WHEN_CUT_OFF } else { LONGEST_DIAL_GAP };
        let Relays { kept, dials } = &state.peers.relays;
        let failures = |member: &MemberId| dials.get(member).map_or(0, |dial| dial.failures);
        let is_due = |dial: &Dial| {
            let gap = backoff(FIRST_DIAL_GAP, dial.failures, longest);
            !dial.is_under_way && dial.failed_at.is_none_or(|at| instant() >= at + gap)
        };
        let others = state.index.fleet.listeners().filter(|member| {
            *member != self.me
                && !kept.iter().any(|relay| relay.member == *member)
                && dials.get(member).is_none_or(is_due)
                && (lacking > 0 || !self.sees(state, *member))
        });
        let mut wanted = rank_keepers(self.me.0, others);
        wanted.sort_by_key(|member| (failures(member), !self.sees(state, *member)));
        let spare = dials.values().filter(|dial| dial.failures > 0).count().min(SPARE_DIALS);
        wanted.truncate(
            (lacking.max(1) + spare).saturating_sub(state.peers.relays.dials_under_way()),
        );
        for member in wanted {
            state.peers.relays.dials.entry(member).or_default().is_under_way = true;
            self.spawn(self.clone().dial(member, lacking == 0));
        }
    }

    async fn dial(self: Arc<Self>, member: MemberId, is_trade: bool) {
        let call = async {
            let contact = self.contact(member)?;
            let outcome = self.exchange_on_link(&contact, &Request::Run).await;
            outcome.inspect_err(|cause| tracing::debug!("no link to {member}: {cause}")).ok()
        };
        let is_linked = matches!(timeout(PATIENCE, call).await, Ok(Some(_)));
        let state = &mut *self.state.lock();
        let relays = &mut state.peers.relays;
        if is_linked {
            relays.dials.remove(&member);
            relays.kept.push(Relay { member, is_silent: false, is_being_checked: false });
            tracing::info!("linked to {}", self.name_of(state, member));
            self.after_gaining_relay(state, is_trade && !state.peers.sees_half());
        } else {
            let failures = relays.dials.get(&member).map_or(0, |dial| dial.failures) + 1;
            let dial = Dial { is_under_way: false, failures, failed_at: Some(instant()) };
            relays.dials.insert(member, dial);
            self.world.network.hang_up(member);
        }
        self.seek_relays(state, false);
        // `find_relays` waits on this.
        self.committed.send_replace(());
    }
}
