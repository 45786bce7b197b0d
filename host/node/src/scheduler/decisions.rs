//! The log of this agent's decisions, for `explain` and for simulating another policy.
//!
//! A placement only hands its decision over. Putting it into words, and on disk, comes later.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_cluster::{Database, StoredDecision};
use shoal_model::decision::Explanation;
use shoal_model::policy::{PolicyInUse, Question, Ranking};
use shoal_model::{Name, Rejection, Timestamp, Uid, VmSpec};
use shoal_placement::outcomes;
use tokio::sync::Notify;

use crate::error::Result;
use crate::ledger::Ledger;
use crate::runtime::{Runtime, Signal, sleep_until_woken};

/// A crash loses the decisions of this long.
const WRITE_DELAY: Duration = Duration::from_millis(200);
/// Each waiting decision holds on to the fleet as it was, so only this many may wait.
const MAX_UNWRITTEN: usize = 64;
/// A bound on the hosts in all waiting decisions, since commits queue behind their writing.
const MAX_UNWRITTEN_HOSTS: usize = 1000;
/// A bound on all the recent decisions that one request gathers.
pub(crate) const GATHERED_DECISION_BYTES: usize = 8 << 20;

/// One try at finding a VM a host, with all that the scheduler knew.
pub(crate) struct DecisionRecord {
    pub(crate) uid: Uid,
    pub(crate) at: Timestamp,
    pub(crate) question: Question,
    pub(crate) policy: Option<Arc<PolicyInUse>>,
    pub(crate) ranking: Ranking,
    pub(crate) rejections: Vec<Rejection>,
    pub(crate) host: Option<Name>,
}

impl DecisionRecord {
    /// Whether any host passed the hard rules, so that the policy was asked.
    pub(crate) fn is_ranked(&self) -> bool {
        !self.question.candidates.is_empty()
    }

    fn to_stored(&self, agent: &Name) -> StoredDecision {
        let Self { uid, at, question, policy, ranking, rejections, host } = self;
        // The rest of `derived` has a hash of a pool's secrets, against which a reader could test
        // guesses.
        let mut vm = VmSpec::clone(&question.vm);
        let image_refs = std::mem::take(&mut vm.derived).refs;
        let explanation = Explanation {
            kind: "decision".into(),
            uid: *uid,
            vm: Arc::new(vm),
            image_refs,
            at: *at,
            agent: agent.clone(),
            policy: policy.clone(),
            seed: question.seed,
            host: host.clone(),
            failure: ranking.verdicts.as_ref().err().cloned(),
            hosts: outcomes(*uid, question, ranking, rejections),
            log: ranking.log.clone(),
        };
        let body = serde_json::to_string(&explanation).expect("it has only text keys");
        StoredDecision { uid: *uid, at: *at, ranked: self.is_ranked(), body }
    }
}

pub(crate) struct DecisionLog {
    pub(crate) added: Signal<Arc<DecisionRecord>>,
    agent: Name,
    ledger: Arc<Ledger>,
    unwritten: Mutex<Vec<Arc<DecisionRecord>>>,
    wake: Notify,
}

fn is_full(decisions: &[Arc<DecisionRecord>]) -> bool {
    let hosts = decisions.iter().map(|it| it.question.candidates.len() + it.rejections.len());
    decisions.len() >= MAX_UNWRITTEN || hosts.sum::<usize>() >= MAX_UNWRITTEN_HOSTS
}

impl DecisionLog {
    pub(crate) fn new(rt: &Runtime, ledger: &Arc<Ledger>) -> Arc<Self> {
        let (added, unwritten, wake) = Default::default();
        Arc::new(Self { added, agent: rt.name().clone(), ledger: ledger.clone(), unwritten, wake })
    }

    pub(super) fn add(&self, decision: DecisionRecord) {
        let decision = Arc::new(decision);
        self.added.emit(&decision);
        let mut unwritten = self.unwritten.lock();
        unwritten.push(decision);
        if unwritten.len() == 1 || is_full(&unwritten) {
            self.wake.notify_one();
        }
    }

    /// Writes decisions to disk in batches.
    pub(crate) async fn run(self: Arc<Self>) {
        loop {
            self.wake.notified().await;
            if !is_full(&self.unwritten.lock()) {
                sleep_until_woken(&self.wake, Some(WRITE_DELAY)).await;
            }
            self.flush().await;
        }
    }

    /// The latest decisions that a policy made here.
    pub(crate) async fn list(&self, limit: u16) -> Result<Vec<(Timestamp, Uid)>> {
        self.flush().await;
        self.ledger.with_database(move |database| database.ranked_decisions(limit)).await
    }

    /// The decisions on these VMs, as JSON. It stops once it has `bytes`.
    pub(crate) async fn read(&self, uids: Vec<Uid>, bytes: usize) -> Result<Vec<String>> {
        self.flush().await;
        let read = move |database: &mut Database| {
            let (mut bodies, mut left) = (Vec::new(), bytes.min(GATHERED_DECISION_BYTES));
            for uid in uids {
                let Some(body) = database.decision(uid)? else { continue };
                left = left.saturating_sub(body.len());
                bodies.push(body);
                if left == 0 {
                    break;
                }
            }
            Ok(bodies)
        };
        self.ledger.with_database(read).await
    }

    /// Writes the waiting decisions to disk. Database jobs run in order, so a later read finds
    /// every decision that was added before this.
    async fn flush(&self) {
        let (batch, agent) = (std::mem::take(&mut *self.unwritten.lock()), self.agent.clone());
        if batch.is_empty() {
            return;
        }
        let write = move |database: &mut Database| {
            database.put_decisions(&Vec::from_iter(batch.iter().map(|it| it.to_stored(&agent))))
        };
        if let Err(error) = self.ledger.with_database(write).await {
            tracing::debug!("some decisions were not kept: {error}");
        }
    }
}
