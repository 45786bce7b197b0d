//! Sends this agent's writes to every peer.
//!
//! Each peer has one push in flight, and what is written meanwhile goes in the next. The latest
//! writes wait for a peer that is out of sight. Nothing is sent twice: repair finds what was lost.
//!
//! Pushes that tell only of VMs' progress are spaced, so that under load many share a peer's sync.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shoal_cluster::kinds::Claim;
use shoal_cluster::{Body, Record};
use shoal_model::{Event, MemberId};
use tokio::sync::Notify;

use super::Request;
use super::messages::MESSAGE_BYTES;
use crate::Node;
use crate::node::{State, instant, nap};

/// Beyond this the oldest writes are left to repair. Outboxes share what they hold.
const OUTBOX_BYTES: usize = 4 << 20;
const PROGRESS_GAP: Duration = Duration::from_millis(20);
/// An edit that has waited this long is read again from the disk before it is sent.
const STALE_AFTER: Duration = Duration::from_millis(100);

struct Parcel {
    records: Vec<Record>,
    events: Vec<Event>,
    bytes: usize,
    is_progress: bool,
    queued_at: Instant,
}

struct Batch {
    records: Vec<Record>,
    events: Vec<Event>,
    is_stale: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    parcels: VecDeque<Arc<Parcel>>,
    bytes: usize,
    draining: bool,
    /// When progress may next be sent by itself.
    progress_at: Option<Instant>,
    hurry: Arc<Notify>,
}

impl Outbox {
    pub(super) fn clear(&mut self) {
        (self.parcels, self.bytes) = Default::default();
    }

    fn push(&mut self, parcel: Arc<Parcel>) {
        if !parcel.is_progress {
            self.hurry.notify_one();
        }
        self.bytes += parcel.bytes;
        self.parcels.push_back(parcel);
        while self.bytes > OUTBOX_BYTES {
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<Arc<Parcel>> {
        self.parcels.pop_front().inspect(|parcel| self.bytes -= parcel.bytes)
    }

    /// How long what it holds may wait.
    fn slack(&self) -> Option<Duration> {
        let left = self.progress_at?.checked_duration_since(instant());
        let can_wait = self.bytes < MESSAGE_BYTES && self.parcels.iter().all(|it| it.is_progress);
        left.filter(|left| can_wait && !left.is_zero() && !self.parcels.is_empty())
    }

    /// The next push. None ends the drain.
    fn next_push(&mut self, in_sight: bool) -> Option<Batch> {
        let is_stale =
            self.parcels.front().is_some_and(|it| instant() > it.queued_at + STALE_AFTER);
        self.draining = in_sight && !self.parcels.is_empty();
        let (mut records, mut events, mut bytes) = (Vec::<Record>::new(), Vec::new(), 0);
        while self.draining
            && bytes < MESSAGE_BYTES
            && let Some(parcel) = self.pop()
        {
            bytes += parcel.bytes;
            records.extend_from_slice(&parcel.records);
            events.extend_from_slice(&parcel.events);
        }
        let records = Record::without_outranked(&records);
        if self.draining {
            self.progress_at = Some(instant() + PROGRESS_GAP);
        }
        self.draining.then_some(Batch { records, events, is_stale })
    }
}

impl Node {
    /// Sends what is already on this agent's disk to all but those that `have` it.
    pub(crate) fn spread(
        self: &Arc<Self>,
        records: Vec<Record>,
        events: Vec<Event>,
        have: &[MemberId],
    ) {
        let texts = events.iter().map(|event| event.message.len() + 400);
        let bytes = records.iter().map(Record::weight).chain(texts).sum();
        let is_progress = records.iter().all(|record| record.kind == Claim::KIND);
        let parcel = Arc::new(Parcel { records, events, bytes, is_progress, queued_at: instant() });
        let mut state = self.state.lock();
        for member in self.other_members(&state).into_iter().filter(|member| !have.contains(member))
        {
            state.peers.peer(member).outbox.push(parcel.clone());
            self.flush(&mut state, member);
        }
    }

    pub(super) fn flush(self: &Arc<Self>, state: &mut State, member: MemberId) {
        let peer = state.peers.peer(member);
        if peer.in_sight && !std::mem::replace(&mut peer.outbox.draining, true) {
            self.spawn(self.clone().drain(member));
        }
    }

    async fn drain(self: Arc<Self>, member: MemberId) {
        let next_push = || {
            let mut state = self.state.lock();
            let peer = state.peers.peer(member);
            peer.outbox.next_push(peer.in_sight)
        };
        let slack = || self.state.lock().peers.peer(member).outbox.slack();
        let hurry = self.state.lock().peers.peer(member).outbox.hurry.clone();
        loop {
            while let left @ Some(_) = slack() {
                nap(&hurry, left).await;
            }
            let Some(Batch { mut records, events, is_stale }) = next_push() else { return };
            if is_stale {
                self.bring_edits_up_to_date(&mut records).await;
            }
            self.call(member, Request::Push { records, events }).await.ok();
        }
    }

    /// Puts this agent's latest version in place of each edited object. An edit may have been taken
    /// back through another agent while it waited, and a peer that got it alone would act on it.
    async fn bring_edits_up_to_date(&self, records: &mut Vec<Record>) {
        let edited: BTreeSet<_> =
            records.iter().filter(|record| record.is_edited()).map(|record| record.uid).collect();
        if edited.is_empty() {
            return;
        }
        let read = self.store(move |database| {
            let bundles = edited.into_iter().map(|uid| database.bundle(uid));
            Ok(bundles.collect::<Result<Vec<_>, _>>()?.concat())
        });
        let mut latest = read.await.unwrap_or_default();
        latest.retain(Record::is_edited);
        let found: BTreeSet<_> = latest.iter().map(|record| record.uid).collect();
        records.retain(|record| !record.is_edited() || !found.contains(&record.uid));
        records.extend(latest);
    }
}
