//! Checks G3 across a partition. A side with under half of the listeners must replace no VM. In an
//! even split, only the side with the oldest listener may.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shoal_cluster::VmEntry;
use shoal_model::{Name, Uid};

use super::{Judge, Observations};
use crate::world::backend::Backend;
use crate::world::network::SimNetwork;
use crate::{Agent, seconds, trace};

/// How long after a cut every agent has noticed which peers are out of sight.
const NOTICE: Duration = seconds(10);

/// What has held since the network's cuts last changed.
#[derive(Default)]
pub(super) struct Splits {
    since: Duration,
    /// For each agent that must not replace, the highest term of each VM that its side knew.
    terms: Option<BTreeMap<Name, BTreeMap<Uid, u64>>>,
}

fn term_on(agent: &Agent, uid: Uid) -> u64 {
    VmEntry::of(&agent.disk().bundle(uid)).assignment.map_or(0, |id| id.term)
}

impl Observations {
    /// Whether membership has changed, so that agents may disagree on how many listeners make half.
    fn have_members_changed(&self, agents: usize) -> bool {
        !self.forgotten.is_empty()
            || !self.disks_lost.is_empty()
            || self.listeners.len() + self.outbound.len() != agents
            || self.has_late_member
    }
}

impl Judge {
    pub(crate) fn note_rewiring(&self) {
        self.facts.lock().splits = Splits { since: trace::now(), terms: None };
    }

    pub(crate) fn watch_splits(&self, network: &SimNetwork) {
        let (mut facts, agents) = (self.facts.lock(), self.agents());
        if facts.splits.terms.is_some() || trace::now() < facts.splits.since + NOTICE {
            return;
        }
        let listeners: Vec<_> = agents.iter().filter(|it| !it.is_outbound_only()).collect();
        let mut terms = BTreeMap::new();
        for agent in &agents {
            let mut side = BTreeSet::from([&agent.name]);
            for other in agents.iter().cycle().take(agents.len() * agents.len()) {
                if side.iter().any(|one| !network.are_parted(one, &other.name)) {
                    side.insert(&other.name);
                }
            }
            let twice_seen = 2 * listeners.iter().filter(|it| side.contains(&it.name)).count();
            // The first agent founded the cluster, so it is the oldest, and its side wins a tie.
            let is_even = twice_seen == listeners.len() && !side.contains(&agents[0].name);
            self.count_if(is_even, "even split");
            if is_even || twice_seen < listeners.len() {
                let highest = |uid: &Uid| {
                    let disks = agents.iter().filter(|it| side.contains(&it.name));
                    (*uid, disks.map(|it| term_on(it, *uid)).max().unwrap_or(0))
                };
                terms.insert(agent.name.clone(), facts.histories.keys().map(highest).collect());
            }
        }
        facts.splits.terms = Some(terms);
    }

    /// Checks that a new copy of a VM does not come from a replacement on a side that must wait.
    pub(super) fn check_side(&self, facts: &Observations, backend: &Backend, uid: Uid) {
        let (agents, terms) = (self.agents(), facts.splits.terms.as_ref());
        let known = terms.and_then(|terms| terms.get(&backend.agent)?.get(&uid));
        if let Some(known) = known.filter(|_| !facts.have_members_changed(agents.len())) {
            let agent = agents.iter().find(|agent| agent.name == backend.agent).unwrap();
            let wrong = format_args!("{uid} is replaced on {}, whose side must wait", backend.host);
            self.require(term_on(agent, uid) <= *known, "G3", wrong);
        }
    }
}
