//! Makes two ledgers equal: at a start, when gossip shows that they differ, and now and then.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use shoal_cluster::repair::Inventory;
use shoal_cluster::{Database, EventQuery, Pulse, Record};
use shoal_model::{MemberId, Timestamp, Uid};
use tokio::time::timeout;

use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::rpc::{Bytes, MESSAGE_BYTES, Peers, Request, Response};
use crate::runtime::Runtime;

/// Under steady writes fingerprints never settle, so a repair also runs after this many ticks.
const ROUTINE_TICKS: u64 = 30;
/// How many ticks fingerprints must differ for before a repair. Gossip takes up to three rounds to
/// bring a fingerprint, so a younger difference means nothing.
const SETTLE_TICKS: u64 = 3;
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// Once one peer has answered a catch-up, the next is waited for only this long.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(200);
const CATCH_UP_PEERS: usize = 3;
const UIDS_PER_CALL: usize = 512;
const EVENTS_PER_CALL: u32 = 500;

pub(crate) struct Repair {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Only one repair runs in the background at a time.
    is_running: bool,
    /// The ledger's inventory at a fingerprint. It serves the rounds of peers' comparisons until
    /// the next tick drops it.
    inventory: Option<(u64, Arc<Inventory>)>,
    /// For each peer whose fingerprint differs: this agent's and the peer's, and for how many
    /// ticks.
    differences: BTreeMap<MemberId, ((u64, u64), u64)>,
    ticks_since_repair: u64,
}

fn repair_error(cause: impl ToString) -> NodeError {
    NodeError::Unavailable(cause.to_string())
}

impl Repair {
    pub(crate) fn new(rt: &Arc<Runtime>, ledger: &Arc<Ledger>, peers: &Arc<Peers>) -> Arc<Self> {
        let (rt, ledger, peers) = (rt.clone(), ledger.clone(), peers.clone());
        Arc::new(Self { rt, ledger, peers, state: Mutex::default() })
    }

    /// Repairs with the first few peers that answer, since one of them may be behind too. Returns
    /// whether any repair succeeded.
    pub(crate) async fn catch_up(&self, peers: Vec<MemberId>) -> bool {
        let ask = async |peer| {
            self.peers.exchange_within(CATCH_UP_TIMEOUT, peer, &Request::Run).await.map(|_| peer)
        };
        let mut answers: FuturesUnordered<_> = peers.into_iter().map(ask).collect();
        let mut repairs = 0;
        while repairs < CATCH_UP_PEERS {
            let limit = if repairs == 0 { 2 * CATCH_UP_TIMEOUT } else { STRAGGLER_TIMEOUT };
            let Ok(Some(answer)) = timeout(limit, answers.next()).await else { break };
            if let Ok(peer) = answer
                && self.repair_with(peer).await.is_ok()
            {
                repairs += 1;
                if repairs == 1 {
                    self.fetch_events(peer).await.ok();
                }
            }
        }
        repairs > 0
    }

    /// Catches up in the background, unless a repair is running, and calls `done` on success.
    pub(crate) fn begin_catch_up(self: &Arc<Self>, done: impl FnOnce() + Send + 'static) {
        if std::mem::replace(&mut self.state.lock().is_running, true) {
            return;
        }
        let (repair, view) = (self.clone(), self.peers.view());
        let (mut peers, fleet) = (view.peers_in_sight(), &view.index.fleet);
        // An outbound-only member is the likeliest to have been away too.
        if peers.iter().any(|peer| fleet.listens(*peer)) {
            peers.retain(|peer| fleet.listens(*peer));
        }
        self.rt.spawn(async move {
            let has_repaired = peers.is_empty() || repair.catch_up(peers).await;
            repair.state.lock().is_running = false;
            if has_repaired {
                done();
            }
        });
    }

    /// Begins a repair with one peer, if gossip shows that one is due. Call it once a tick.
    pub(crate) fn tick(self: &Arc<Self>, pulses: &BTreeMap<MemberId, Pulse>) {
        let (view, mut state) = (self.peers.view(), self.state.lock());
        state.inventory = None;
        let mut peers = view.peers_in_sight();
        // Two outbound-only members become equal through the listeners, at less cost to those.
        peers.retain(|peer| !self.peers.is_outbound_only() || view.index.fleet.listens(*peer));
        let difference = |peer: &MemberId| {
            let pair = (self.ledger.fingerprint(), pulses.get(peer)?.fingerprint?);
            let earlier = state.differences.get(peer).filter(|(earlier, _)| *earlier == pair);
            (pair.0 != pair.1).then(|| (*peer, (pair, earlier.map_or(0, |(_, ticks)| ticks + 1))))
        };
        state.differences = peers.iter().filter_map(difference).collect();
        state.ticks_since_repair += 1;
        let settled = state.differences.iter().filter(|(_, (_, ticks))| *ticks >= SETTLE_TICKS);
        let mut choices: Vec<_> = settled.map(|(peer, _)| *peer).collect();
        if choices.is_empty() && state.ticks_since_repair >= ROUTINE_TICKS {
            choices = peers;
        }
        let chosen = self.rt.rng().choice(choices);
        if let Some(peer) = chosen.filter(|_| !state.is_running) {
            *state = State { is_running: true, ..State::default() };
            let repair = self.clone();
            self.rt.spawn(async move {
                if let Err(error) = repair.repair_with(peer).await {
                    tracing::debug!("repair with {peer} failed: {error}");
                }
                repair.state.lock().is_running = false;
            });
        }
    }

    pub(crate) async fn answer_compare(&self, question: Bytes) -> Result<Response> {
        let answer = self.inventory().await?.answer(&question.0).map_err(repair_error)?;
        Ok(Response::Compared { answer: Bytes(answer) })
    }

    pub(crate) async fn answer_fetch(&self, uids: Vec<Uid>) -> Result<Response> {
        let (records, served) = self.fill_message(uids).await?;
        Ok(Response::Fetched { records, served })
    }

    pub(crate) async fn answer_events(
        &self,
        after: Option<(Timestamp, String)>,
    ) -> Result<Response> {
        let query = EventQuery { after, limit: EVENTS_PER_CALL, ..EventQuery::default() };
        self.ledger.list_events(query).await.map(Response::Events)
    }

    async fn ask(&self, peer: MemberId, request: Request) -> Result<Response> {
        self.peers.call(peer, request).await.map_err(repair_error)
    }

    async fn repair_with(&self, peer: MemberId) -> Result<()> {
        if let Response::Fingerprint(theirs) = self.ask(peer, Request::Fingerprint).await?
            && theirs == self.ledger.fingerprint()
        {
            return Ok(());
        }
        let inventory = self.inventory().await?;
        let mut next = Some(inventory.open().map_err(repair_error)?);
        while let Some(question) = next {
            let Response::Compared { answer } =
                self.ask(peer, Request::Compare { question: Bytes(question) }).await?
            else {
                return Err(repair_error("the peer did not compare"));
            };
            let round = inventory.follow(&answer.0).map_err(repair_error)?;
            self.pull(peer, Vec::from_iter(round.theirs)).await?;
            // A peer that cannot store this agent's records must not keep it from learning more.
            self.push(peer, Vec::from_iter(round.ours)).await.ok();
            next = round.next;
        }
        Ok(())
    }

    async fn pull(&self, peer: MemberId, mut uids: Vec<Uid>) -> Result<()> {
        while !uids.is_empty() {
            let first: Vec<_> = uids.iter().take(UIDS_PER_CALL).copied().collect();
            let Response::Fetched { records, served: served @ 1.. } =
                self.ask(peer, Request::Fetch { uids: first }).await?
            else {
                return Err(repair_error("the peer sent no records"));
            };
            self.ledger.merge(records).await?;
            uids.drain(..served.min(uids.len()));
        }
        Ok(())
    }

    async fn push(&self, peer: MemberId, mut uids: Vec<Uid>) -> Result<()> {
        while !uids.is_empty() {
            let first = uids.iter().take(UIDS_PER_CALL).copied().collect();
            let (records, served) = self.fill_message(first).await?;
            self.ask(peer, Request::push(records)).await?;
            uids.drain(..served);
        }
        Ok(())
    }

    async fn fetch_events(&self, peer: MemberId) -> Result<()> {
        let last_at = self.ledger.with_database(|database| database.last_event_at()).await?;
        let mut after = last_at.map(|at| (at, String::new()));
        while let Response::Events(events) =
            self.ask(peer, Request::Events { after: after.take() }).await?
        {
            let has_more = events.len() >= EVENTS_PER_CALL as usize;
            after = events.last().map(|last| (last.last_at, last.id.clone()));
            self.ledger.merge_with_events(Vec::new(), events).await?;
            if !has_more {
                break;
            }
        }
        Ok(())
    }

    async fn inventory(&self) -> Result<Arc<Inventory>> {
        let (cached, fingerprint) =
            (self.state.lock().inventory.clone(), self.ledger.fingerprint());
        if let Some((_, inventory)) = cached.filter(|(taken_at, _)| *taken_at == fingerprint) {
            return Ok(inventory);
        }
        let inventory =
            Arc::new(self.ledger.with_database(|database| Inventory::take(database)).await?);
        self.state.lock().inventory = Some((fingerprint, inventory.clone()));
        Ok(inventory)
    }

    /// Reads as many of the uids as fit in one message, and says how many that was. Bundles are
    /// never split, so that a VM's records travel together.
    async fn fill_message(&self, uids: Vec<Uid>) -> Result<(Vec<Record>, usize)> {
        let read = move |database: &mut Database| {
            let (mut records, mut bytes, mut served) = (Vec::new(), 0, 0);
            while served < uids.len() && bytes < MESSAGE_BYTES {
                let bundle = database.bundle(uids[served])?;
                bytes += bundle.iter().map(Record::weight).sum::<usize>();
                records.extend(bundle);
                served += 1;
            }
            Ok((records, served))
        };
        self.ledger.with_database(read).await
    }
}
