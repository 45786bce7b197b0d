//! Puts each decision to a second policy afterwards, and counts where that one differs.
//!
//! Invariant: no placement waits for it. When it falls behind, decisions are skipped.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::ShadowSetting;
use shoal_cluster::{Body, Record, Write};
use shoal_model::policy::PolicyChoice;
use shoal_model::swap::{Comparison, Shadow, ShadowStatus};
use shoal_model::{Name, Subject};
use shoal_placement::{compare, first_choice};

use super::{KEEPERS_NAME, Loaded, retry_gap};
use crate::decisions::Deliberation;
use crate::error::{NodeError, Result};
use crate::node::{State, nap};
use crate::peers::{Request, Response};
use crate::{Node, Stored};

const WAITING_DECISIONS: usize = 64;
const LISTED_DIFFERENCES: usize = 20;

#[derive(Default)]
pub(crate) struct Shadowing {
    waiting: VecDeque<Arc<Deliberation>>,
    loaded: Option<Loaded>,
    tally: Tally,
}

/// One agent's counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// The rank of the setting that they are for.
    of: [u64; 3],
    comparison: Comparison,
    fault: Option<String>,
}

impl State {
    /// Starts afresh if the ledger's shadow has changed. None if there is none.
    fn shadowing(&mut self) -> Option<(&mut Shadowing, &PolicyChoice)> {
        let setting = self.index.plugins.shadow()?;
        if self.shadow.tally.of != setting.rank() {
            self.shadow = Shadowing::default();
            self.shadow.tally.of = setting.rank();
        }
        Some((&mut self.shadow, setting.choice.as_ref()?))
    }
}

fn no_shadow() -> NodeError {
    NodeError::NotFound("no policy is shadowed; start one with `shoal policy shadow POLICY`".into())
}

impl Node {
    /// Replaces any earlier shadow, and its counts.
    pub async fn start_shadow(
        self: &Arc<Self>,
        choice: PolicyChoice,
        code: Option<Vec<u8>>,
        account: Name,
    ) -> Result<Stored<Shadow>> {
        let node = self.clone();
        self.take_request(async move {
            let (_, holders) = node.try_everywhere(&choice, code).await?;
            node.refresh_shadow().await?;
            let copies = node.record_shadow(choice, true, account).await?;
            Ok(Stored { value: node.get_shadow().await?, copies: copies.min(holders) })
        })
        .await
    }

    /// Returns its last counts.
    pub async fn stop_shadow(self: &Arc<Self>, account: Name) -> Result<Stored<Shadow>> {
        let node = self.clone();
        self.take_request(async move {
            node.refresh_shadow().await?;
            let value = node.get_shadow().await?;
            let copies = node.record_shadow(value.choice.clone(), false, account).await?;
            Ok(Stored { value, copies })
        })
        .await
    }

    async fn refresh_shadow(self: &Arc<Self>) -> Result<()> {
        self.refresh(ShadowSetting::KIND, KEEPERS_NAME, vec![ShadowSetting::UID]).await
    }

    async fn record_shadow(
        self: &Arc<Self>,
        choice: PolicyChoice,
        runs: bool,
        account: Name,
    ) -> Result<usize> {
        let word = if runs { "started" } else { "stopped" };
        let message = format!("{account} {word} the shadow {}", choice.name);
        let event = self.event(Subject::policy(&choice.name), &format!("shadow-{word}"), message);
        let _turn = self.numbering.lock().await;
        let last = self.state.lock().index.plugins.shadow_generation;
        let (choice, generation) = (runs.then_some(choice), last + 1);
        let setting =
            ShadowSetting { choice, generation, writer: self.me, account, at: self.now() };
        let records = vec![Record::new(ShadowSetting::UID, &setting)];
        let copies =
            self.replicate(KEEPERS_NAME, Write::of(records.clone()).with_event(event)).await?;
        // So that the very next placement counts, whichever agent makes it.
        self.tell_everyone(records).await;
        Ok(copies)
    }

    pub async fn get_shadow(self: &Arc<Self>) -> Result<Shadow> {
        let setting = self.state.lock().index.plugins.shadow().cloned().ok_or_else(no_shadow)?;
        let choice = setting.choice.clone().ok_or_else(no_shadow)?;
        let (mut comparison, mut faults, mut heard) = (Comparison::default(), vec![], vec![]);
        for (agent, response) in self.ask_everyone(Request::Tally).await {
            if let Response::Tally(tally) = response
                && tally.of == setting.rank()
            {
                comparison.add(tally.comparison);
                faults.extend(tally.fault);
                heard.push(agent);
            }
        }
        comparison.keep_latest(LISTED_DIFFERENCES);
        let silent_agents = self.members_except(&heard);
        Ok(Shadow {
            kind: "shadow".into(),
            choice,
            generation: setting.generation,
            created_at: setting.at,
            status: ShadowStatus { set_by: setting.account, comparison, silent_agents, faults },
        })
    }

    pub(crate) fn shadow_tally(&self) -> Tally {
        self.state.lock().shadowing().map(|(shadow, _)| shadow.tally.clone()).unwrap_or_default()
    }

    pub(crate) fn offer_to_shadow(&self, state: &mut State, decision: &Arc<Deliberation>) {
        let Some((shadow, _)) = state.shadowing().filter(|_| decision.is_ranked()) else { return };
        if shadow.waiting.len() >= WAITING_DECISIONS {
            shadow.tally.comparison.skipped += 1;
        } else {
            shadow.waiting.push_back(decision.clone());
            // One that cannot load is tried again at its own pace.
            if shadow.tally.fault.is_none() {
                self.shadow_changed.notify_one();
            }
        }
    }

    pub(crate) async fn shadow_loop(self: Arc<Self>) {
        let mut failures = 0_u64;
        loop {
            let is_loaded = self.load_shadow().await;
            while is_loaded && self.shadow_next().await.is_some() {}
            failures = if is_loaded { 0 } else { failures + 1 };
            nap(&self.shadow_changed, failures.checked_sub(1).map(retry_gap)).await;
        }
    }

    /// False if there is one, and it does not load.
    async fn load_shadow(self: &Arc<Self>) -> bool {
        let (of, choice) = match self.state.lock().shadowing() {
            Some((Shadowing { loaded: None, tally, .. }, choice)) => (tally.of, choice.clone()),
            _ => return true,
        };
        let outcome = self.load_policy(&choice, None).await;
        let shadow = &mut self.state.lock().shadow;
        if shadow.tally.of == of {
            let fault = |error| format!("{} cannot load it: {error}", self.name());
            shadow.tally.fault = outcome.as_ref().err().map(fault);
            shadow.loaded = outcome.clone().ok();
        }
        outcome.is_ok()
    }

    async fn shadow_next(&self) -> Option<()> {
        let (of, loaded, decision) = {
            let mut state = self.state.lock();
            let (shadow, _) = state.shadowing()?;
            (shadow.tally.of, shadow.loaded.clone()?, shadow.waiting.pop_front()?)
        };
        let Deliberation { uid, at, question, ranking, .. } = &*decision;
        let second = loaded.policy.rank_aside(question.clone()).await;
        let live = first_choice(*uid, question, ranking);
        let tally = &mut self.state.lock().shadow.tally;
        if tally.of == of {
            tally.comparison.count(compare((*uid, *at), question, live, &second));
            tally.comparison.keep_latest(LISTED_DIFFERENCES);
        }
        Some(())
    }
}
