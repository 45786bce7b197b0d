//! Checks the guarantees against what users were told and what really runs.
//!
//! The judge trusts no node. It hears of requests from the clients and of actions from the back
//! ends, and reads the disks itself. Nodes tell it only whom they declare lost, which it checks
//! too.

mod changes;
mod deeds;
mod edits;
mod fields;
mod healed;
mod losses;
mod members;
mod origins;
mod owners;
mod requests;
mod splits;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use shoal_model::{ClusterSettings, MemberId, Name, Uid};
use shoal_node::Halt;

use crate::world::backend::{Backend, SimVm};
use crate::world::process::Process;
use crate::{Agent, trace};
pub(crate) use changes::{ChangeRequest, Receipt, Scope};
pub(crate) use deeds::BackendAction;
use deeds::VmHistory;
use requests::Request;
pub(crate) use requests::RequestKind;

#[derive(Default)]
pub(crate) struct Judge {
    agents: Mutex<Vec<Arc<Agent>>>,
    facts: Mutex<Observations>,
    violation: Mutex<Option<String>>,
    tally: Mutex<BTreeMap<&'static str, u64>>,
}

/// All that the judge has observed in a run.
#[derive(Default)]
struct Observations {
    requests: Vec<Request>,
    changes: Vec<changes::Change>,
    histories: BTreeMap<Uid, VmHistory>,
    origins: BTreeMap<Uid, origins::Origin>,
    loads: BTreeMap<Name, Vec<origins::Load>>,
    /// Each change that alone destroyed a replica's disk, and so must have warned of it, as an
    /// index into `changes` and the replica's uid.
    warnings_due: Vec<(usize, Uid)>,
    /// Replicas of pools and tasks that have come to rest with an update still to do.
    held_back: BTreeSet<Uid>,
    /// The names of VMs that a user has stopped or started. A start also boots a VM that has ended.
    switched: BTreeSet<String>,
    splits: splits::Splits,
    /// A clock has jumped, or a machine has rebooted.
    is_time_in_doubt: bool,
    /// A host has joined after the first request.
    has_late_member: bool,
    names: BTreeMap<MemberId, Name>,
    /// Members that have ever listened, and agents that have ever been outbound only.
    listeners: BTreeSet<MemberId>,
    outbound: BTreeSet<Name>,
    /// When each observer last had an answer from each member.
    answers: BTreeMap<(MemberId, MemberId), Duration>,
    losses: Vec<Loss>,
    shortest_lost_after: Option<Duration>,
    forgotten: BTreeSet<Name>,
    /// Hosts that an operator has ever drained.
    drained: BTreeSet<Name>,
    /// Machines whose directory was destroyed or rolled back, with what it alone held.
    disks_lost: BTreeSet<Name>,
    restored: BTreeSet<Name>,
    /// The agents in `restored` that still run on the older directory.
    stale: BTreeSet<Name>,
    may_halt: BTreeSet<Name>,
    policy_generation: u64,
    declarations: owners::Declarations,
}

/// One agent's declaration that a member is lost.
struct Loss {
    observer: MemberId,
    member: MemberId,
    ended: Option<Duration>,
}

impl Observations {
    /// Whether any peer has considered the agent lost at any time since `since`.
    fn was_lost(&self, agent: &Name, since: Duration) -> bool {
        let is_its = |loss: &&Loss| self.names.get(&loss.member) == Some(agent);
        self.losses.iter().filter(is_its).any(|loss| loss.ended.is_none_or(|at| at >= since))
    }
}

impl Judge {
    pub(crate) fn enlist(&self, agent: &Arc<Agent>) {
        self.facts.lock().names.insert(agent.member(), agent.name.clone());
        let mut facts = self.facts.lock();
        facts.has_late_member |= !facts.changes.is_empty();
        drop(facts);
        let mut agents = self.agents.lock();
        if !agents.iter().any(|known| known.name == agent.name) {
            agents.push(agent.clone());
        }
    }

    pub(crate) fn agents(&self) -> Vec<Arc<Agent>> {
        self.agents.lock().clone()
    }

    pub(crate) fn backends(&self) -> Vec<Arc<Backend>> {
        self.agents.lock().iter().flat_map(|agent| agent.backends.clone()).collect()
    }

    pub(crate) fn copies(&self, uid: Uid) -> Vec<(Arc<Backend>, SimVm)> {
        let copy = |backend: Arc<Backend>| backend.machine(uid).map(|machine| (backend, machine));
        self.backends().into_iter().filter_map(copy).collect()
    }

    /// Records a violation of `guarantee` unless `holds`. Only the first violation is kept, since
    /// the rest may follow from it.
    pub(crate) fn require(&self, holds: bool, guarantee: &str, otherwise: impl Display) {
        if !holds && self.violation.lock().is_none() {
            trace::say("JUDGE", format_args!("{guarantee} is broken: {otherwise}"));
            *self.violation.lock() = Some(format!("{guarantee}: {otherwise}"));
        }
    }

    pub(crate) fn verdict(&self) -> Option<String> {
        self.violation.lock().clone()
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.tally.lock().entry(what).or_default() += 1;
    }

    pub(crate) fn count_if(&self, has_occurred: bool, what: &'static str) {
        if has_occurred {
            self.count(what);
        }
    }

    pub(crate) fn take_verdict(&self) -> Option<String> {
        self.violation.lock().take()
    }

    /// Whether this VM's pool or task may still replace it, with no further request.
    pub(crate) fn is_held_back(&self, uid: Uid) -> bool {
        self.facts.lock().held_back.contains(&uid)
    }

    pub(crate) fn note_switch(&self, vm: &str) {
        self.facts.lock().switched.insert(requests::name_stem(vm).into());
    }

    pub(crate) fn note_time_in_doubt(&self) {
        self.facts.lock().is_time_in_doubt = true;
    }

    pub(crate) fn tally(&self) -> BTreeMap<&'static str, u64> {
        self.tally.lock().clone()
    }

    pub(crate) fn note_lost_after(&self, time: Duration) {
        let shortest = &mut self.facts.lock().shortest_lost_after;
        *shortest = Some(shortest.map_or(time, |other| other.min(time)));
    }

    pub(crate) fn note_role(&self, process: &Process) {
        match process.is_outbound_only {
            true => self.facts.lock().outbound.insert(process.name.clone()),
            false => self.facts.lock().listeners.insert(process.member()),
        };
    }

    pub(crate) fn note_answer(&self, observer: MemberId, member: MemberId) {
        let (mut facts, now) = (self.facts.lock(), trace::now());
        facts.answers.insert((observer, member), now);
        for loss in &mut facts.losses {
            if (loss.observer, loss.member) == (observer, member) {
                loss.ended.get_or_insert(now);
            }
        }
    }

    pub(crate) fn note_loss(&self, process: &Process, member: MemberId) {
        let (mut facts, observer) = (self.facts.lock(), process.member());
        let answered = facts.answers.get(&(observer, member)).copied().unwrap_or_default();
        let silence = trace::now() - answered.max(process.began);
        let lost_after = facts.shortest_lost_after.unwrap_or(ClusterSettings::default().lost_after);
        let hasty = format_args!("{} declared {member} lost after {silence:?}", process.name);
        self.require(silence >= lost_after, "G3", hasty);
        facts.losses.push(Loss { observer, member, ended: None });
        self.count("host lost");
    }

    pub(crate) fn note_departure(&self, agent: &Name, is_forgotten: bool) {
        self.excuse_halt(agent);
        self.facts.lock().forgotten.extend(is_forgotten.then(|| agent.clone()));
    }

    pub(crate) fn note_drain(&self, host: Name) {
        self.facts.lock().drained.insert(host);
    }

    pub(crate) fn note_disk_loss(&self, agent: &Name) {
        self.note_lost_switches(agent);
        self.facts.lock().disks_lost.insert(agent.clone());
    }

    pub(crate) fn note_restore(&self, agent: &Name) {
        trace::say(agent, "directory: restored from a backup");
        self.note_disk_loss(agent);
        self.excuse_halt(agent);
        let mut facts = self.facts.lock();
        facts.restored.insert(agent.clone());
        facts.stale.insert(agent.clone());
    }

    /// Whether the agent that fronts `host` has been started on a backup.
    pub(crate) fn was_restored(&self, host: &str) -> bool {
        let fronts_it = |agent: &&Arc<Agent>| agent.backends.iter().any(|it| *it.host == *host);
        let agents = self.agents();
        agents
            .iter()
            .find(fronts_it)
            .is_some_and(|it| self.facts.lock().restored.contains(&it.name))
    }

    /// Notes that an agent has rejoined. It is a new member, so it may no longer halt or act on
    /// stale records.
    pub(crate) fn note_rejoin(&self, agent: &Name) {
        let mut facts = self.facts.lock();
        facts.stale.remove(agent);
        facts.may_halt.remove(agent);
    }

    pub(crate) fn excuse_halt(&self, agent: &Name) {
        self.facts.lock().may_halt.insert(agent.clone());
    }

    pub(crate) fn note_halt(&self, agent: &Name, cause: &Halt) {
        trace::say(agent, format_args!("halts: {cause}"));
        let is_excused = self.facts.lock().may_halt.contains(agent);
        self.require(is_excused, "G6", format_args!("{agent} has a sound directory, and halted"));
    }
}
