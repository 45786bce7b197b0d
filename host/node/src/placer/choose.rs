//! Chooses a host: the hard rules, then the policy, then a hold on the best that answers.

use std::sync::Arc;

use shoal_cluster::kinds::{Decision, Target};
use shoal_model::policy::{Candidate, Question};
use shoal_model::{Name, Rejection, Resources, Rule, Uid, VmSpec};
use shoal_placement::{Filtered, Prospect, Unplaced, best_first, check_room, filter};

use crate::Node;
use crate::peers::{Request, Response};

pub(crate) enum Choice {
    Host {
        target: Target,
        policy: Name,
    },
    Nowhere {
        unplaced: Unplaced,
        /// The obstacle may go away with no change to the ledger.
        passing: bool,
    },
}

impl Choice {
    pub(crate) fn decision(&self) -> Decision {
        match self {
            Self::Host { target, policy } => {
                Decision::Sent { target: target.clone(), policy: policy.clone() }
            }
            Self::Nowhere { unplaced, .. } => {
                let Unplaced { reason, message, rejections } = unplaced.clone();
                Decision::Queued { reason, message, rejections }
            }
        }
    }
}

/// How to choose.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    /// A create, not a try from the queue. A full host then validates the VM, so that a bad spec is
    /// refused now and not when there is room.
    pub(crate) is_new: bool,
    /// Hold nothing.
    pub(crate) dry_run: bool,
    /// Pass over the hosts that have refused this VM.
    pub(crate) shun_refusers: bool,
}

impl Node {
    /// The chosen host counts the VM as in flight until the caller's errand ends.
    pub(crate) async fn choose(
        self: &Arc<Self>,
        uid: Uid,
        vm: &Arc<VmSpec>,
        manner: Manner,
    ) -> Choice {
        let (Filtered { candidates, mut rejections }, policy, seed, mut passing) = {
            let mut state = self.state.lock();
            let prospects = state.index.fleet.hosts().values().map(|fronted| Prospect {
                host: &fronted.host,
                reachable: self.sees(&state, fronted.agent),
                load: state.index.load(&fronted.host.name),
            });
            (
                filter(vm, prospects),
                state.policy.clone(),
                state.rng.u64(..),
                state.index.has_in_flight(),
            )
        };
        // Room that is only counted for a placement in flight may come free unannounced.
        passing &= rejections.iter().any(|rejection| rejection.reason == Rule::NoRoom);
        if candidates.is_empty() {
            return Choice::Nowhere {
                unplaced: self.explain(uid, vm, rejections, manner).await,
                passing,
            };
        }
        let candidates: Arc<[Candidate]> = candidates.into();
        let ranked = async {
            let loaded = policy?;
            let question = Question { vm: vm.clone(), candidates: candidates.clone(), seed };
            Ok((loaded.policy.rank(question).await?, loaded.choice.name.clone()))
        };
        // No other policy stands in for one that fails: its answer could break the user's rules.
        let (verdicts, policy) = match ranked.await {
            Ok(ranked) => ranked,
            Err(cause) => {
                return Choice::Nowhere { unplaced: Unplaced::policy_failed(cause), passing: true };
            }
        };
        let (best, vetoes) = best_first(uid, &candidates, verdicts);
        rejections.extend(vetoes);
        // Only names and sizes are kept, so that the index need not copy what it shared.
        let mut line: Vec<_> =
            best.into_iter().map(|one| (one.host.name.clone(), one.needs.clone())).collect();
        drop(candidates);
        let refusals = self.refusals(uid);
        let refusal_by =
            |host: &Name| refusals.iter().find(|(_, rejection)| rejection.host == *host);
        // Those that refused come last, longest ago first, so that each gets its turn again.
        line.sort_by_key(|(host, _)| refusal_by(host).map(|(attempt, _)| *attempt));
        for (host, needs) in line {
            let rejection = match refusal_by(&host).filter(|_| manner.shun_refusers) {
                Some((_, rejection)) => rejection.clone(),
                None => match self.ask_for_hold(uid, vm, &host, needs, manner).await {
                    Ok(target) => return Choice::Host { target, policy },
                    Err(rejection) => rejection,
                },
            };
            // Whatever a host says against what the ledger shows may end without a word.
            passing = true;
            rejections.push(rejection);
        }
        Choice::Nowhere { unplaced: self.explain(uid, vm, rejections, manner).await, passing }
    }

    /// Sums up why no host took the VM.
    async fn explain(
        self: &Arc<Self>,
        uid: Uid,
        vm: &Arc<VmSpec>,
        mut rejections: Vec<Rejection>,
        manner: Manner,
    ) -> Unplaced {
        if manner.is_new {
            self.vet(uid, vm, &mut rejections).await;
        }
        Unplaced::rejected(vm, rejections)
    }

    /// Asks the hosts that lack room whether the spec is valid there, until it is at one.
    async fn vet(self: &Arc<Self>, uid: Uid, vm: &Arc<VmSpec>, rejections: &mut [Rejection]) {
        for rejection in rejections.iter_mut().filter(|rejection| rejection.reason == Rule::NoRoom)
        {
            let host = rejection.host.clone();
            let Some(agent) =
                self.state.lock().index.fleet.hosts().get(&host).map(|fronted| fronted.agent)
            else {
                return;
            };
            match self
                .call(agent, Request::Hold { host, uid, spec: vm.clone(), dry_run: true })
                .await
            {
                Ok(Response::Declined(fault)) if fault.reason == Rule::Invalid => {
                    *rejection = fault
                }
                _ => return,
            }
        }
    }

    /// Each host's refusal of the VM, with the attempt that it answered.
    fn refusals(&self, uid: Uid) -> Vec<(u64, Rejection)> {
        let state = self.state.lock();
        let claims = state.index.vm(uid).into_iter().flat_map(|entry| &entry.claims);
        claims
            .filter_map(|claim| Some((claim.answers.attempt, *claim.answer.clone().err()?)))
            .collect()
    }

    async fn ask_for_hold(
        self: &Arc<Self>,
        uid: Uid,
        vm: &Arc<VmSpec>,
        host: &Name,
        needs: Resources,
        Manner { is_new, dry_run, .. }: Manner,
    ) -> Result<Target, Rejection> {
        let unreachable = || Rejection::new(host, Rule::HostUnreachable, "is unreachable");
        let agent = {
            let mut state = self.state.lock();
            let fronted = state
                .index
                .fleet
                .hosts()
                .get(host)
                .filter(|fronted| self.sees(&state, fronted.agent));
            let fronted = fronted.ok_or_else(unreachable)?.clone();
            // Other placements may have begun since the policy was asked.
            check_room(&fronted.host, &state.index.load(host).used, &needs)?;
            if !dry_run {
                state.index.launch(uid, host, needs, vm.labels.clone().into_iter().collect());
            }
            fronted.agent
        };
        let rejection = match self
            .call(agent, Request::Hold { host: host.clone(), uid, spec: vm.clone(), dry_run })
            .await
        {
            Ok(Response::Held { size }) => return Ok(Target { host: host.clone(), agent, size }),
            Ok(Response::Declined(rejection)) => rejection,
            _ => unreachable(),
        };
        let mut state = self.state.lock();
        // The queue may have passed over this room meanwhile. During its own tries it passes none.
        if let Some(host) = state.index.land(uid).filter(|_| is_new) {
            self.offer_room(&mut state, host);
        }
        Err(rejection)
    }

    /// Gives back a hold that will not be used. It would lapse anyway.
    pub(crate) fn release(self: &Arc<Self>, uid: Uid, choice: &Choice) {
        if let Choice::Host { target, .. } = choice {
            let (node, agent, host) = (self.clone(), target.agent, target.host.clone());
            self.spawn(async move { _ = node.call(agent, Request::Release { host, uid }).await });
        }
    }
}
