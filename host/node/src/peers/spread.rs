//! Sends this agent's writes to every peer.
//!
//! Each peer has one push in flight, and what is written meanwhile goes in the next. The latest
//! writes wait for a peer that is out of sight. Nothing is sent twice: repair finds what was lost.

use std::collections::VecDeque;
use std::sync::Arc;

use shoal_cluster::Record;
use shoal_model::{Event, MemberId};

use super::Request;
use super::messages::MESSAGE_BYTES;
use crate::Node;
use crate::node::State;

/// Beyond this the oldest writes are left to repair. Outboxes share what they hold.
const OUTBOX_BYTES: usize = 4 << 20;

struct Parcel {
    records: Vec<Record>,
    events: Vec<Event>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Outbox {
    parcels: VecDeque<Arc<Parcel>>,
    bytes: usize,
    draining: bool,
}

impl Outbox {
    pub(super) fn clear(&mut self) {
        (self.parcels, self.bytes) = Default::default();
    }

    fn push(&mut self, parcel: Arc<Parcel>) {
        self.bytes += parcel.bytes;
        self.parcels.push_back(parcel);
        while self.bytes > OUTBOX_BYTES {
            self.pop();
        }
    }

    fn pop(&mut self) -> Option<Arc<Parcel>> {
        self.parcels.pop_front().inspect(|parcel| self.bytes -= parcel.bytes)
    }

    /// The next push. None ends the drain.
    fn next_push(&mut self, in_sight: bool) -> Option<Request> {
        self.draining = in_sight && !self.parcels.is_empty();
        let (mut records, mut events, mut bytes) = (Vec::new(), Vec::new(), 0);
        while self.draining
            && bytes < MESSAGE_BYTES
            && let Some(parcel) = self.pop()
        {
            bytes += parcel.bytes;
            records.extend_from_slice(&parcel.records);
            events.extend_from_slice(&parcel.events);
        }
        self.draining.then_some(Request::Push { records, events })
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
        let parcel = Arc::new(Parcel { records, events, bytes });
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
        while let Some(push) = next_push() {
            self.call(member, push).await.ok();
        }
    }
}
