//! Sends this agent's writes to every peer.
//!
//! Each peer has one push in flight, and what is written meanwhile goes in the next. The latest
//! writes wait for a peer that is out of sight. Nothing is sent twice: repair finds what was lost.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shoal_cluster::kinds::Claim;
use shoal_cluster::{Body, Record};
use shoal_model::{Event, MemberId};
use tokio::sync::Notify;

use crate::ledger::Ledger;
use crate::rpc::{MESSAGE_BYTES, Peers, Request};
use crate::runtime::{Runtime, instant, sleep_until_woken};

/// The most bytes that wait for one peer. Beyond this the oldest writes are left to repair. All
/// outboxes share the memory of a write.
const OUTBOX_BYTES: usize = 4 << 20;
/// Pushes that tell only of VMs' progress are spaced, so that many claims share a peer's commit.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);
/// An edit that has waited this long is read again from the disk before it is sent.
const STALE_AFTER: Duration = Duration::from_millis(100);
/// About how much an event takes, beside its message.
const EVENT_BYTES: usize = 400;

pub(crate) struct Outboxes {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    by_peer: Mutex<BTreeMap<MemberId, Outbox>>,
}

struct QueuedWrite {
    records: Vec<Record>,
    events: Vec<Event>,
    bytes: usize,
    /// The write has nothing but claims and events.
    is_progress: bool,
    queued_at: Instant,
}

struct Batch {
    records: Vec<Record>,
    events: Vec<Event>,
    is_stale: bool,
}

#[derive(Default)]
struct Outbox {
    writes: VecDeque<Arc<QueuedWrite>>,
    bytes: usize,
    /// A task is emptying this outbox.
    has_sender: bool,
    /// When progress may next be sent by itself.
    progress_at: Option<Instant>,
    /// Ends the sender's pause, for a write that is more than progress.
    wake: Arc<Notify>,
}

impl Outbox {
    fn push(&mut self, write: Arc<QueuedWrite>) {
        if !write.is_progress {
            self.wake.notify_one();
        }
        self.bytes += write.bytes;
        self.writes.push_back(write);
        while self.bytes > OUTBOX_BYTES {
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<Arc<QueuedWrite>> {
        self.writes.pop_front().inspect(|write| self.bytes -= write.bytes)
    }

    /// How long the next push should wait.
    fn delay(&self) -> Option<Duration> {
        let left = self.progress_at?.checked_duration_since(instant());
        let can_wait = self.bytes < MESSAGE_BYTES && self.writes.iter().all(|it| it.is_progress);
        left.filter(|left| can_wait && !left.is_zero() && !self.writes.is_empty())
    }

    /// Takes the writes for the next push. None means that the sender is to end.
    fn next_batch(&mut self, is_in_sight: bool) -> Option<Batch> {
        self.has_sender = is_in_sight && !self.writes.is_empty();
        let first = self.writes.front().filter(|_| is_in_sight)?;
        let is_stale = instant() > first.queued_at + STALE_AFTER;
        let (mut records, mut events, mut bytes) = (Vec::new(), Vec::new(), 0);
        while bytes < MESSAGE_BYTES
            && let Some(write) = self.pop()
        {
            bytes += write.bytes;
            records.extend_from_slice(&write.records);
            events.extend_from_slice(&write.events);
        }
        self.progress_at = Some(instant() + PROGRESS_INTERVAL);
        Some(Batch { records: Record::without_outranked(&records), events, is_stale })
    }
}

impl Outboxes {
    pub(super) fn new(rt: &Arc<Runtime>, ledger: &Arc<Ledger>, peers: &Arc<Peers>) -> Arc<Self> {
        let (rt, ledger, peers) = (rt.clone(), ledger.clone(), peers.clone());
        Arc::new(Self { rt, ledger, peers, by_peer: Mutex::default() })
    }

    /// Queues what is already on this agent's disk for every peer but the `holders`, which have it.
    pub(crate) fn send(
        self: &Arc<Self>,
        records: Vec<Record>,
        events: Vec<Event>,
        holders: &[MemberId],
    ) {
        let texts = events.iter().map(|event| event.message.len() + EVENT_BYTES);
        let bytes = records.iter().map(Record::weight).chain(texts).sum();
        let is_progress = records.iter().all(|record| record.kind == Claim::KIND);
        let write =
            Arc::new(QueuedWrite { records, events, bytes, is_progress, queued_at: instant() });
        let members = self.peers.view().other_members();
        for member in members.into_iter().filter(|member| !holders.contains(member)) {
            self.with_outbox(member, |outbox| outbox.push(write.clone()));
            self.flush(member);
        }
    }

    /// Starts sending to a peer, if it is in sight.
    pub(crate) fn flush(self: &Arc<Self>, member: MemberId) {
        let claim = |outbox: &mut Outbox| !std::mem::replace(&mut outbox.has_sender, true);
        if self.peers.sees(member) && self.with_outbox(member, claim) {
            self.rt.spawn(self.clone().send_loop(member));
        }
    }

    /// Drops what waits for members that have left the cluster.
    pub(crate) fn drop_departed(&self) {
        for (member, _) in self.ledger.index().fleet.departures() {
            self.with_outbox(member, |outbox| (outbox.writes, outbox.bytes) = Default::default());
        }
    }

    fn with_outbox<T>(&self, member: MemberId, visit: impl FnOnce(&mut Outbox) -> T) -> T {
        visit(self.by_peer.lock().entry(member).or_default())
    }

    async fn send_loop(self: Arc<Self>, member: MemberId) {
        let wake = self.with_outbox(member, |outbox| outbox.wake.clone());
        loop {
            while let delay @ Some(_) = self.with_outbox(member, |outbox| outbox.delay()) {
                sleep_until_woken(&wake, delay).await;
            }
            let batch =
                self.with_outbox(member, |outbox| outbox.next_batch(self.peers.sees(member)));
            let Some(Batch { mut records, events, is_stale }) = batch else { return };
            if is_stale {
                self.bring_edits_up_to_date(&mut records).await;
            }
            self.peers.call(member, Request::Push { records, events }).await.ok();
        }
    }

    /// Puts this agent's latest version in place of each edited object. An edit may have been taken
    /// back through another agent while it waited, and a peer that got it alone would act on it.
    async fn bring_edits_up_to_date(&self, records: &mut Vec<Record>) {
        let edited: Vec<_> =
            records.iter().filter(|record| record.is_edited()).map(|record| record.uid).collect();
        if edited.is_empty() {
            return;
        }
        let mut latest = self.ledger.bundles(edited).await.unwrap_or_default();
        latest.retain(Record::is_edited);
        let found: BTreeSet<_> = latest.iter().map(|record| record.uid).collect();
        records.retain(|record| !record.is_edited() || !found.contains(&record.uid));
        records.extend(latest);
    }
}
