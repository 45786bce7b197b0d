//! Brings two ledgers level: at start, when gossip shows that they differ, and now and then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use shoal_cluster::repair::Inventory;
use shoal_cluster::{EventQuery, Pulse, Record};
use shoal_model::{Event, MemberId, Timestamp, Uid};
use tokio::time::timeout;

use super::messages::{Bytes, MESSAGE_BYTES};
use super::{Request, Response};
use crate::Node;
use crate::error::{NodeError, Result};

/// Under steady writes fingerprints never settle, so they cannot be the only prompt.
const ROUTINE_TICKS: u64 = 30;
/// Gossip takes up to three rounds to bring a fingerprint, so a younger difference means nothing.
const SETTLE_TICKS: u64 = 3;
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(2);
const STRAGGLER_PATIENCE: Duration = Duration::from_millis(200);
const CATCH_UP_PEERS: usize = 3;
const FETCH_UIDS: usize = 512;
const EVENTS_PER_CALL: u32 = 500;

/// What the ticks remember in order to time repairs.
#[derive(Default)]
pub(super) struct Drift {
    /// For each peer whose fingerprint differs: ours and theirs, and for how many ticks.
    differences: BTreeMap<MemberId, ((u64, u64), u64)>,
    ticks_since_repair: u64,
}

fn unavailable(cause: impl ToString) -> NodeError {
    NodeError::Unavailable(cause.to_string())
}

impl Node {
    /// Repairs with the first few peers that answer, since one of them may be behind too. Returns
    /// whether it did with any.
    pub(crate) async fn catch_up(self: &Arc<Self>, peers: Vec<MemberId>) -> bool {
        let knock = async |peer| {
            self.exchange_within(CATCH_UP_PATIENCE, peer, &Request::Run).await.map(|_| peer)
        };
        let mut knocks: FuturesUnordered<_> = peers.into_iter().map(knock).collect();
        let mut repairs = 0;
        while repairs < CATCH_UP_PEERS {
            let patience = if repairs == 0 { 2 * CATCH_UP_PATIENCE } else { STRAGGLER_PATIENCE };
            let Ok(Some(answer)) = timeout(patience, knocks.next()).await else { break };
            if let Ok(peer) = answer
                && self.repair(peer).await.is_ok()
            {
                repairs += 1;
                if repairs == 1 {
                    self.fetch_events(peer).await.ok();
                }
            }
        }
        repairs > 0
    }

    pub(super) fn repair_if_due(
        self: &Arc<Self>,
        drift: &mut Drift,
        alive: &BTreeMap<MemberId, Pulse>,
    ) {
        let mut state = self.state.lock();
        state.peers.inventory = None;
        let mut peers = self.peers_in_sight(&state);
        // Two that are outbound only come level through those that listen, at less cost to them.
        peers.retain(|peer| !self.is_outbound_only() || state.index.fleet.listens(*peer));
        let difference = |peer: &MemberId| {
            let pair = (state.fingerprint, alive.get(peer)?.fingerprint?);
            let earlier = drift.differences.get(peer).filter(|(earlier, _)| *earlier == pair);
            (pair.0 != pair.1).then(|| (*peer, (pair, earlier.map_or(0, |(_, ticks)| ticks + 1))))
        };
        drift.differences = peers.iter().filter_map(difference).collect();
        drift.ticks_since_repair += 1;
        let settled = drift.differences.iter().filter(|(_, (_, ticks))| *ticks >= SETTLE_TICKS);
        let mut choices: Vec<_> = settled.map(|(peer, _)| *peer).collect();
        if choices.is_empty() && drift.ticks_since_repair >= ROUTINE_TICKS {
            choices = peers;
        }
        if let Some(peer) = state.rng.choice(choices)
            && !std::mem::replace(&mut state.peers.repairing, true)
        {
            *drift = Drift::default();
            let node = self.clone();
            self.spawn(async move {
                if let Err(error) = node.repair(peer).await {
                    tracing::debug!("repair with {peer} failed: {error}");
                }
                node.state.lock().peers.repairing = false;
            });
        }
    }

    async fn ask(self: &Arc<Self>, peer: MemberId, request: Request) -> Result<Response> {
        self.call(peer, request).await.map_err(unavailable)
    }

    async fn repair(self: &Arc<Self>, peer: MemberId) -> Result<()> {
        if let Response::Fingerprint(theirs) = self.ask(peer, Request::Fingerprint).await?
            && theirs == self.state.lock().fingerprint
        {
            return Ok(());
        }
        let inventory = self.inventory().await?;
        let mut next = Some(inventory.open().map_err(unavailable)?);
        while let Some(question) = next {
            let Response::Compared { answer } =
                self.ask(peer, Request::Compare { question: Bytes(question) }).await?
            else {
                return Err(unavailable("the peer did not compare"));
            };
            let round = inventory.follow(&answer.0).map_err(unavailable)?;
            self.pull(peer, Vec::from_iter(round.theirs)).await?;
            // A peer that cannot store ours must not keep us from learning the rest of its own.
            self.push(peer, Vec::from_iter(round.ours)).await.ok();
            next = round.next;
        }
        Ok(())
    }

    async fn pull(self: &Arc<Self>, peer: MemberId, mut uids: Vec<Uid>) -> Result<()> {
        while !uids.is_empty() {
            let first: Vec<_> = uids.iter().take(FETCH_UIDS).copied().collect();
            let Response::Fetched { records, served: served @ 1.. } =
                self.ask(peer, Request::Fetch { uids: first }).await?
            else {
                return Err(unavailable("the peer sent no records"));
            };
            self.absorb(records, Vec::new()).await?;
            uids.drain(..served.min(uids.len()));
        }
        Ok(())
    }

    async fn push(self: &Arc<Self>, peer: MemberId, mut uids: Vec<Uid>) -> Result<()> {
        while !uids.is_empty() {
            let (records, served) =
                self.read_bundles(uids.iter().take(FETCH_UIDS).copied().collect()).await?;
            self.ask(peer, Request::push(records)).await?;
            uids.drain(..served);
        }
        Ok(())
    }

    async fn fetch_events(self: &Arc<Self>, peer: MemberId) -> Result<()> {
        let mut after =
            self.store(|database| database.last_event_at()).await?.map(|at| (at, String::new()));
        while let Response::Events(events) =
            self.ask(peer, Request::Events { after: after.take() }).await?
        {
            let more = events.len() >= EVENTS_PER_CALL as usize;
            after = events.last().map(|last| (last.last_at, last.id.clone()));
            self.absorb(Vec::new(), events).await?;
            if !more {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn read_events_after(
        &self,
        after: Option<(Timestamp, String)>,
    ) -> Result<Vec<Event>> {
        self.list_events(EventQuery { after, limit: EVENTS_PER_CALL, ..EventQuery::default() })
            .await
    }

    pub(super) async fn inventory(&self) -> Result<Arc<Inventory>> {
        let (cached, fingerprint) = {
            let state = self.state.lock();
            (state.peers.inventory.clone(), state.fingerprint)
        };
        if let Some((_, inventory)) = cached.filter(|(taken_at, _)| *taken_at == fingerprint) {
            return Ok(inventory);
        }
        let inventory = Arc::new(self.store(|database| Inventory::take(database)).await?);
        self.state.lock().peers.inventory = Some((fingerprint, inventory.clone()));
        Ok(inventory)
    }

    /// Whole bundles, so that a VM's records travel together, for as many uids as fit a message.
    pub(super) async fn read_bundles(&self, uids: Vec<Uid>) -> Result<(Vec<Record>, usize)> {
        self.store(move |database| {
            let (mut records, mut bytes, mut served) = (Vec::new(), 0, 0);
            while served < uids.len() && bytes < MESSAGE_BYTES {
                let bundle = database.bundle(uids[served])?;
                bytes += bundle.iter().map(Record::weight).sum::<usize>();
                records.extend(bundle);
                served += 1;
            }
            Ok((records, served))
        })
        .await
    }
}
