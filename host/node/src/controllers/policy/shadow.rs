//! Puts each decision to a second policy afterwards, and counts where that one differs.
//!
//! Invariant: no placement waits for the shadow. When it falls behind, decisions are skipped.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use shoal_cluster::Body;
use shoal_model::backoff;
use shoal_model::policy::PolicyChoice;
use shoal_placement::{compare, first_choice};
use tokio::sync::Notify;

use super::{FIRST_RETRY, LONGEST_RETRY};
use crate::ledger::Ledger;
use crate::plugins::{LoadedPolicy, PolicyLoader};
use crate::queries::LISTED_DIFFERENCES;
use crate::rpc::Tally;
use crate::runtime::{Runtime, sleep_until_woken};
use crate::scheduler::DecisionRecord;
use crate::services::Services;

const MAX_WAITING: usize = 64;

pub(crate) struct ShadowController {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    policy_loader: Arc<PolicyLoader>,
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Arc<DecisionRecord>>,
    loaded: Option<LoadedPolicy>,
    tally: Tally,
}

impl ShadowController {
    pub(crate) fn new(services: &Services) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            policy_loader: services.policy_loader.clone(),
            state: Default::default(),
            wake: Default::default(),
        })
    }

    pub(crate) fn wake(&self) {
        self.wake.notify_one();
    }

    pub(crate) fn tally(&self) -> Tally {
        self.with_shadow(|state, _| state.tally.clone()).unwrap_or_default()
    }

    pub(crate) fn handle_decision(&self, decision: &Arc<DecisionRecord>) {
        self.with_shadow(|state, _| match decision.is_ranked() {
            false => {}
            true if state.waiting.len() >= MAX_WAITING => state.tally.comparison.skipped += 1,
            true => {
                state.waiting.push_back(decision.clone());
                // A shadow that cannot load is tried again after its back-off, and not for each
                // decision.
                if state.tally.fault.is_none() {
                    self.wake();
                }
            }
        });
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let is_loaded = self.load().await;
            while is_loaded && self.compare_next().await.is_some() {}
            let retry = (!is_loaded).then(|| backoff(FIRST_RETRY, failures, LONGEST_RETRY));
            failures = if is_loaded { 0 } else { failures + 1 };
            sleep_until_woken(&self.wake, retry).await;
        }
    }

    /// Runs `visit` on the shadow's state. None if no policy is shadowed. The state starts afresh
    /// if the ledger's shadow has changed.
    fn with_shadow<T>(&self, visit: impl FnOnce(&mut State, &PolicyChoice) -> T) -> Option<T> {
        let (index, mut state) = (self.ledger.index(), self.state.lock());
        let setting = index.plugins.shadow()?;
        if state.tally.of != setting.rank() {
            *state = State::default();
            state.tally.of = setting.rank();
        }
        Some(visit(&mut state, setting.choice.as_ref()?))
    }

    /// Loads the shadow. False if there is a shadow, and it does not load.
    async fn load(&self) -> bool {
        let due = self.with_shadow(|state, choice| {
            state.loaded.is_none().then(|| (state.tally.of, choice.clone()))
        });
        let Some((of, choice)) = due.flatten() else { return true };
        let outcome = self.policy_loader.load(&choice, None).await;
        let mut state = self.state.lock();
        if state.tally.of == of {
            let fault = |error| format!("{} cannot load it: {error}", self.rt.name());
            state.tally.fault = outcome.as_ref().err().map(fault);
            state.loaded = outcome.clone().ok();
        }
        outcome.is_ok()
    }

    /// Puts the next decision to the shadow. None if no shadow is loaded, or no decision waits.
    async fn compare_next(&self) -> Option<()> {
        let (of, loaded, decision) = self.with_shadow(|state, _| {
            Some((state.tally.of, state.loaded.clone()?, state.waiting.pop_front()?))
        })??;
        let DecisionRecord { uid, at, question, ranking, .. } = &*decision;
        let second = loaded.policy.rank_aside(question.clone()).await;
        let live = first_choice(*uid, question, ranking);
        let tally = &mut self.state.lock().tally;
        if tally.of == of {
            tally.comparison.count(compare((*uid, *at), question, live, &second));
            tally.comparison.keep_latest(LISTED_DIFFERENCES);
        }
        Some(())
    }
}
