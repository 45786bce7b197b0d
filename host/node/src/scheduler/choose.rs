//! Chooses a host: first the hard rules, then the policy, then a hold on the best host that
//! answers.
//!
//! Agents that place at once do not see each other's choices. So a host that is much fuller than it
//! was ranked as says so, and the policy is asked again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Decision, Target};
use shoal_cluster::{AdvertisedHost, ClaimHead};
use shoal_model::policy::{Candidate, Load, Question, Verdict};
use shoal_model::{Name, Rejection, Resources, Rule, Timestamp, Uid, VmSpec, Want};
use shoal_placement::{Filtered, HostCandidate, Turn, Unplaced, best_first, filter, heed_group};
use tokio::time::timeout;

use super::Scheduler;
use super::decisions::DecisionRecord;
use super::hold::NoHold;
use super::line::plan_line;
use crate::error::Result;
use crate::rpc::{Declined, Request};
use crate::runtime::instant;
use crate::view::ClusterView;

/// A policy's seed is below this, so that it stays exact in any reader of JSON.
const SEEDS: u64 = 1 << 53;
/// How long a placement waits for the one before it to be ranked.
const RANKING_TURN_TIMEOUT: Duration = Duration::from_millis(50);

pub(crate) enum Choice {
    Host {
        target: Target,
        policy: Name,
    },
    Nowhere {
        unplaced: Unplaced,
        /// The obstacle may go away with no change to the ledger, so a timer must retry the VM.
        is_transient: bool,
        wants: Vec<Want>,
        reserves: Option<Name>,
    },
}

impl Choice {
    /// What the VM's assignment is to say.
    pub(crate) fn decision(&self) -> Decision {
        match self {
            Self::Host { target, policy } => {
                Decision::Sent { target: target.clone(), policy: Some(policy.clone()) }
            }
            Self::Nowhere { unplaced, wants, reserves, .. } => {
                let Unplaced { reason, message, rejections } = unplaced.clone();
                let (wants, reserves) = (wants.clone(), reserves.clone());
                Decision::Queued { reason, message, rejections, wants, reserves }
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PlacementOptions {
    /// The VM's place in the queue. None for a create.
    pub(crate) turn: Option<Turn>,
    /// Hold no room.
    pub(crate) dry_run: bool,
    /// Skip the hosts that have refused this VM.
    pub(crate) skips_refusers: bool,
    /// In a dry run, a VM whose room counts as free.
    pub(crate) instead_of: Option<Uid>,
    /// In a dry run, a VM whose host is skipped.
    pub(crate) away_from: Option<Uid>,
    /// In a dry run, leave no room aside for queued VMs.
    pub(crate) ignores_queue: bool,
}

/// A host has corrected the load that it was ranked by, so the policy must be asked again.
struct LoadCorrected;

/// One try at finding a host for a VM.
pub(super) struct Search<'a> {
    pub(super) scheduler: &'a Scheduler,
    pub(super) uid: Uid,
    pub(super) vm: &'a Arc<VmSpec>,
    pub(super) options: PlacementOptions,
    /// For each host, the room that belongs to VMs ahead in the line.
    pub(super) aside: BTreeMap<Name, Resources>,
    pub(super) rejections: Vec<Rejection>,
    /// What the VM would take on each host where only other VMs are in its way.
    pub(super) wanted: BTreeMap<Name, Resources>,
    is_transient: bool,
    /// For each host that has corrected its load: how many VMs it has, and what those take.
    corrected: BTreeMap<Name, (u32, Resources)>,
    pub(super) corrections: u8,
}

impl Scheduler {
    /// Chooses a host for a VM. Unless this is a dry run, the caller holds the VM's
    /// [`PlacementGuard`], and the chosen host counts the VM as in flight until that is dropped.
    pub(crate) async fn choose(
        &self,
        uid: Uid,
        vm: &Arc<VmSpec>,
        options: PlacementOptions,
    ) -> (Choice, DecisionRecord) {
        let mut search = Search {
            scheduler: self,
            uid,
            vm,
            options,
            aside: BTreeMap::new(),
            rejections: Vec::new(),
            wanted: BTreeMap::new(),
            is_transient: false,
            corrected: BTreeMap::new(),
            corrections: 0,
        };
        loop {
            if let Ok(outcome) = search.run().await {
                return outcome;
            }
        }
    }

    /// Gives back a hold that will not be used, sooner than it would lapse.
    pub(crate) fn release_hold(&self, uid: Uid, choice: &Choice) {
        if let Choice::Host { target, .. } = choice {
            let (peers, agent, host) = (self.peers.clone(), target.agent, target.host.clone());
            self.rt
                .spawn(async move { _ = peers.call(agent, Request::Release { host, uid }).await });
        }
    }
}

/// Every host, as the hard rules see it.
pub(super) fn prospects<'a>(
    view: &'a ClusterView<'_>,
    aside: &'a BTreeMap<Name, Resources>,
    load_of: impl Fn(&Name) -> Load,
) -> impl Iterator<Item = HostCandidate<'a>> {
    view.index.fleet.hosts().values().map(move |AdvertisedHost { agent, host }| {
        let reachable = view.sees(*agent);
        let lost = !reachable && view.is_gone(*agent);
        HostCandidate {
            host,
            reachable,
            lost,
            load: load_of(&host.name),
            aside: aside.get(&host.name),
        }
    })
}

impl Search<'_> {
    async fn run(&mut self) -> Result<(Choice, DecisionRecord), LoadCorrected> {
        let scheduler = self.scheduler;
        let turn = match self.options.dry_run {
            true => None,
            false => timeout(RANKING_TURN_TIMEOUT, scheduler.ranking.lock()).await.ok(),
        };
        let began = instant();
        let (candidates, policy) = (self.apply_hard_rules(), scheduler.policy.get());
        let seed = scheduler.rt.rng().u64(..SEEDS);
        let question = Question { vm: self.vm.redacted(), candidates: candidates.into(), seed };
        let ranking = match &policy {
            _ if question.candidates.is_empty() => Ok(Vec::new()).into(),
            Ok(loaded) => loaded.policy.rank(question.clone()).await,
            Err(cause) => Err(cause.clone()).into(),
        };
        {
            let (count, time) = &mut scheduler.state.lock().rankings;
            (*count, *time) = (*count + 1, *time + (instant() - began));
        }
        // The next placement cannot run before this one is in flight, since no await comes between.
        drop(turn);
        let policy = policy.ok().map(|loaded| loaded.in_use);
        let choice = match &ranking.verdicts {
            Ok(verdicts) => {
                let target = self.hold_best(&question.candidates, verdicts).await?;
                match target.zip(policy.as_ref()) {
                    Some((target, policy)) => Choice::Host { target, policy: policy.name.clone() },
                    None => Box::pin(self.give_up()).await,
                }
            }
            // No other policy stands in for one that fails: its answer could break the user's
            // rules.
            Err(cause) => {
                let unplaced = Unplaced::policy_failed(cause.clone());
                Choice::Nowhere { unplaced, is_transient: true, wants: vec![], reserves: None }
            }
        };
        let host = match &choice {
            Choice::Host { target, .. } => Some(target.host.clone()),
            Choice::Nowhere { .. } => None,
        };
        let (uid, at) = (self.uid, scheduler.rt.now());
        let rejections = std::mem::take(&mut self.rejections);
        Ok((choice, DecisionRecord { uid, at, question, policy, ranking, rejections, host }))
    }

    /// Asks the hosts in the policy's order, and returns the first that gives a hold.
    async fn hold_best(
        &mut self,
        candidates: &[Candidate],
        verdicts: &[Verdict],
    ) -> Result<Option<Target>, LoadCorrected> {
        let (scored, vetoes) = best_first(self.uid, candidates, verdicts);
        let mut order: Vec<_> = scored.into_iter().map(|(_, candidate)| candidate).collect();
        self.rejections.extend(vetoes);
        heed_group(self.vm, &mut order);
        let refusals = self.refusals();
        let refusal_by =
            |host: &Name| refusals.iter().find(|(_, rejection)| rejection.host == *host);
        // Hosts that have refused come last, longest ago first, so that each gets its turn again.
        order.sort_by_key(|it| refusal_by(&it.host.name).map(|(attempt, _)| *attempt));
        for candidate in order {
            let host = candidate.host.name.clone();
            let skipped = refusal_by(&host).filter(|_| self.options.skips_refusers);
            let Declined { rejection, size } = match skipped {
                Some((_, rejection)) => rejection.clone().into(),
                None => match self.ask_for_hold(candidate).await {
                    Ok(target) => return Ok(Some(target)),
                    Err(NoHold::Declined(declined)) => declined,
                    Err(NoHold::Fuller(vms, used)) => {
                        self.corrected.insert(host, (vms, used));
                        self.corrections += 1;
                        return Err(LoadCorrected);
                    }
                },
            };
            // The ledger did not show this obstacle, so it will not show the obstacle's end either.
            self.is_transient = true;
            self.wanted.extend(size.map(|size| (host, size)));
            self.rejections.push(rejection);
        }
        Ok(None)
    }

    /// Returns the hosts that pass, and notes why the others do not.
    fn apply_hard_rules(&mut self) -> Vec<Candidate> {
        let (view, mut state) = (self.scheduler.peers.view(), self.scheduler.state.lock());
        let (index, options) = (&view.index, self.options);
        if !options.ignores_queue {
            // A new VM is behind all others of its priority, whatever this agent's clock says.
            let last = || Turn::new(self.uid, self.vm.priority, Timestamp(i64::MAX));
            let ahead = ..options.turn.unwrap_or_else(last);
            self.aside = plan_line(&state.line, &view, &state.in_flight, ahead).aside;
        }
        let avoided = options.away_from.and_then(|uid| index.vm(uid)?.target.as_ref());
        // A host that is closed stays in, so that its closure is given as the reason.
        let is_considered = |it: &HostCandidate<'_>| {
            it.host.closure.is_some() || avoided.is_none_or(|at| at.host != it.host.name)
        };
        let load_of = |host: &Name| {
            let load = options
                .instead_of
                .map_or_else(|| index.load(host), |old| index.load_without(host, old));
            state.in_flight.add_to(host, load)
        };
        let prospects = prospects(&view, &self.aside, load_of).filter(is_considered).collect();
        let Filtered { mut candidates, rejections } = filter(self.vm, prospects);
        for Candidate { host, load, .. } in &mut candidates {
            if let Some((vms, used)) = self.corrected.get(&host.name).filter(|it| it.0 > load.vms) {
                (load.vms, load.used) = (*vms, used.clone());
            }
        }
        self.wanted.clear();
        // Only a host knows what its provider adds to a VM, so a size that a host has given is
        // kept.
        let waiting = index.vm(self.uid).and_then(|entry| entry.waiting.as_ref());
        let known: BTreeMap<_, _> = waiting.iter().flat_map(|it| Want::each(&it.wants)).collect();
        for Rejection { host, .. } in rejections.iter().filter(|it| it.reason == Rule::NoRoom) {
            let bare = || index.fleet.hosts()[host].host.settings.size_of(self.vm);
            let size = known.get(host).map_or_else(bare, |size| (*size).clone());
            self.wanted.insert(host.clone(), size);
        }
        // No commit announces that a placement in flight has failed, or that a server group has
        // lost its last VM on a host.
        self.is_transient = (!self.wanted.is_empty() && !state.in_flight.is_empty())
            || rejections.iter().any(|it| it.reason == Rule::ServerGroup);
        let withheld = self.wanted.keys().filter(|host| self.aside.contains_key(*host));
        state.reservations.withheld.extend(withheld.cloned());
        self.rejections = rejections;
        candidates
    }

    /// Sums up why no host took the VM.
    async fn give_up(&mut self) -> Choice {
        match self.options.turn {
            None => self.vet_spec().await,
            Some(_) => self.vet_reservations().await,
        }
        let moved_to = self.scheduler.state.lock().reservations.moved_to(self.uid);
        let reserves = moved_to.or_else(|| {
            self.scheduler.peers.view().index.vm(self.uid)?.waiting.as_ref()?.reserves.clone()
        });
        let mut by_size = BTreeMap::<_, Vec<_>>::new();
        for (host, size) in std::mem::take(&mut self.wanted) {
            by_size.entry(size).or_default().push(host);
        }
        Choice::Nowhere {
            unplaced: Unplaced::rejected(self.vm, self.rejections.clone()),
            is_transient: self.is_transient,
            wants: by_size.into_iter().map(|(size, hosts)| Want { size, hosts }).collect(),
            reserves,
        }
    }

    /// Each host's refusal of the VM, with the term and attempt of the assignment that it refused.
    fn refusals(&self) -> Vec<((u64, u64), Rejection)> {
        let view = self.scheduler.peers.view();
        let claims = view.index.vm(self.uid).into_iter().flat_map(|entry| &entry.claims);
        let refusal = |claim: &ClaimHead| {
            Some(((claim.answers.term, claim.answers.attempt), *claim.refusal.clone()?))
        };
        claims.filter_map(refusal).collect()
    }
}
