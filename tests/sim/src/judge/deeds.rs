//! Checks G1, G3, G6 and G8 each time that a back end makes, boots, stops or destroys a VM.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::Intent;
use shoal_cluster::{PlacementState, Record, VmEntry};
use shoal_model::life::{Restart, Then};
use shoal_model::pool::GroupPolicy;
use shoal_model::provider::Order;
use shoal_model::{Name, OnHostLost, Power, Uid, VmSpec};

use super::requests::name_stem;
use super::{Judge, Observations};
use crate::agent::CPUS;
use crate::trace;
use crate::world::backend::Backend;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BackendAction {
    Make,
    Boot,
    Stop,
    Destroy,
}

/// One VM, across all hosts.
pub(super) struct VmHistory {
    pub(super) spec: Arc<VmSpec>,
    /// Hosts whose provider has been told of it.
    pub(super) ordered_on: BTreeSet<Name>,
    pub(super) ordered_at: Duration,
    /// Hosts where it has booted, each with its agent.
    pub(super) booted_on: BTreeSet<(Name, Name)>,
    pub(super) boots: u32,
    /// Stops and starts that were lost with the only disk that had them.
    lost_switches: usize,
    /// When a boot of it first fails or shuts down.
    pub(super) ends_at: Option<Duration>,
    /// When a script of it first ends.
    script_ends_at: Option<Duration>,
    /// The host of a `wait` VM, once every member's disk has recorded that the VM runs there.
    known_on: Option<Name>,
}

impl VmHistory {
    /// Whether its script has ended, and its `then` asks for this deed.
    pub(super) fn has_done_its_job(&self, deed: BackendAction) -> bool {
        let then = if deed == BackendAction::Stop { Then::Stop } else { Then::Delete };
        self.spec.startup.as_ref().is_some_and(|startup| startup.then == then)
            && self.script_ends_at.is_some_and(|at| at <= trace::now())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ends_at.is_some_and(|at| at <= trace::now())
            || self.has_done_its_job(BackendAction::Stop)
    }
}

impl Observations {
    pub(super) fn count_specs(
        &self,
        history: &VmHistory,
        uid: Uid,
        is_it: impl Fn(&VmSpec) -> bool,
    ) -> usize {
        let specs = self.requests_on(&history.spec.name, uid).filter_map(|request| request.spec());
        // No request creates a replica, so count the spec that its owner gave it.
        let made = Some(&*history.spec).filter(|spec| spec.derived.owner.is_some());
        specs.chain(made).filter(|spec| is_it(spec)).count()
    }

    fn is_disposable(&self, history: &VmHistory, uid: Uid) -> bool {
        // A pool restores its template's `replace` if a user has changed that on a replica.
        let is_pooled = history.spec.derived.owner.as_ref().is_some_and(|owner| !owner.is_task);
        (is_pooled && self.requests_on(&history.spec.name, uid).next().is_some())
            || self.count_specs(history, uid, |spec| spec.on_host_lost == OnHostLost::Replace) > 0
    }

    /// Whether something has happened that lets a VM be on both of two hosts.
    fn excuses_twin(&self, history: &VmHistory, uid: Uid, places: [(&Name, &Name); 2]) -> bool {
        let requests = self.requests_on(&history.spec.name, uid).filter(|one| one.spec().is_some());
        // A replica is older than any request that edits it, so requests do not date its creation.
        let creates = requests.clone().filter(|_| history.spec.derived.owner.is_none());
        let born = creates.map(|request| request.began).min().unwrap_or_default();
        let placers = requests.map(|request| (request.agent.parse::<Name>().unwrap(), true));
        // Any agent may have been the controller of a replica's owner, and so the replica's placer.
        let controllers = self.names.values().filter(|_| history.spec.derived.owner.is_some());
        let placers = placers.chain(controllers.map(|agent| (agent.clone(), true)));
        // A remote's VMs run on when its agent is lost.
        let hosts = places.map(|(host, agent)| (agent.clone(), host == agent));
        placers.chain(hosts).any(|(agent, loss_counts)| {
            self.forgotten.contains(&agent)
                || self.restored.contains(&agent)
                || (loss_counts && !history.spec.at_most_once && self.was_lost(&agent, born))
        })
    }
}

impl Judge {
    pub(crate) fn note_order(&self, backend: &Backend, order: &Order) {
        self.note_origin(order);
        let (ordered_on, booted_on, boots, ends_at, script_ends_at, known_on) = Default::default();
        let has_no_copy = self.copies(order.uid).is_empty();
        let history = VmHistory {
            spec: order.spec.clone(),
            ordered_on,
            booted_on,
            boots,
            lost_switches: 0,
            ordered_at: trace::now(),
            ends_at,
            script_ends_at,
            known_on,
        };
        let histories = &mut self.facts.lock().histories;
        let history = histories.entry(order.uid).or_insert(history);
        history.ordered_on.insert(backend.host.clone());
        // A VM that was evicted from a draining or full host starts its age again when it returns.
        if has_no_copy {
            history.ordered_at = trace::now();
        }
    }

    pub(crate) fn note_end(&self, uid: Uid, at: Duration) {
        let mut facts = self.facts.lock();
        let first = &mut facts.histories.get_mut(&uid).unwrap().ends_at;
        *first = Some(first.map_or(at, |first| first.min(at)));
    }

    pub(crate) fn note_script(&self, uid: Uid, ends_at: Duration) {
        let mut facts = self.facts.lock();
        let first = &mut facts.histories.get_mut(&uid).unwrap().script_ends_at;
        self.count_if(first.is_none(), "script");
        *first = Some(first.map_or(ends_at, |first| first.min(ends_at)));
    }

    /// Counts the stops and starts that only a lost disk had. If a lost disk had the only record of
    /// a stop or a start, the previous request applies again. The host must obey that request, so
    /// the VM is allowed exactly one more boot.
    pub(super) fn note_lost_switches(&self, lost: &Name) {
        let agents = self.agents();
        for (uid, history) in &mut self.facts.lock().histories {
            let latest = |is_lost: bool| {
                let disks = agents.iter().filter(|agent| (agent.name == *lost) == is_lost);
                let intents = disks.filter_map(|agent| Record::find(&agent.disk().bundle(*uid)));
                intents
                    .map(|one: Intent| (one.generation, one.spec.power == Power::Running, one.boot))
                    .max()
            };
            if let Some((gone, left)) = latest(true).zip(latest(false)) {
                history.lost_switches +=
                    usize::from(gone > left && (gone.1, gone.2) != (left.1, left.2));
            }
        }
    }

    /// Checks and records an action of a back end. Call this before the action takes effect.
    pub(crate) fn note_action(&self, backend: &Backend, order: &Order, deed: BackendAction) {
        let (mut facts, uid) = (self.facts.lock(), order.uid);
        let history = &facts.histories[&uid];
        trace::say(&backend.host, format_args!("vm: {deed:?} {} {uid}", history.spec.name));
        // The reason is only for the reader of a trace. No check relies on what an agent says.
        let agent = self
            .agents()
            .into_iter()
            .find(|it| it.name == backend.agent && deed == BackendAction::Destroy);
        if let Some(why) = agent.and_then(|agent| agent.disk().why_deleted(&history.spec.name, uid))
        {
            trace::say(&backend.host, format_args!("vm: {uid} by {why}"));
        }
        // An agent restored from a backup may repeat its earlier actions, until a peer stops it.
        if !facts.stale.contains(&backend.agent) {
            match deed {
                BackendAction::Make => self.check_room(backend, order),
                BackendAction::Boot => {
                    self.check_cpus(backend, order);
                    self.check_boot(&facts, backend, history, uid);
                }
                BackendAction::Stop | BackendAction::Destroy => {
                    if !self.check_loss(&mut facts, backend, uid, deed) {
                        self.check_end(&facts, backend, order, deed);
                    }
                }
            }
        }
        if deed == BackendAction::Boot {
            let history = facts.histories.get_mut(&uid).unwrap();
            history.boots += 1;
            history.booted_on.insert((backend.host.clone(), backend.agent.clone()));
        }
    }

    /// G1: a new VM fits the host's slots, and obeys the hard rules and its server group.
    fn check_room(&self, backend: &Backend, Order { uid, spec, size, group: id, .. }: &Order) {
        let (plan, host) = (backend.plan.lock().clone(), &backend.host);
        let sizes = backend.inventory().into_iter().map(|(_, machine)| machine.size.get("slots"));
        let (needs, used) = (size.get("slots"), sizes.sum::<u64>());
        let asked = spec.resources.get("slots").map_or(0, |count| count.0);
        let over = format_args!(
            "{host} uses {used} of {} slots, and takes {uid} with {needs}",
            plan.slots
        );
        self.require(needs >= asked && (needs == 0 || used + needs <= plan.slots), "G1", over);
        let suits = spec.requires.get("rack").is_none_or(|rack| rack == plan.rack)
            && spec.host.as_ref().is_none_or(|wanted| wanted == host);
        self.require(suits, "G1", format_args!("{host} takes {uid} against a hard rule"));
        if let Some(group) = &spec.derived.group {
            let name = Some(group.name.to_string());
            // A VM whose only records went with a lost disk is no member of any pool.
            let is_known = |uid| self.agents().iter().any(|it| !it.disk().bundle(uid).is_empty());
            let mut machines = backend.inventory().into_iter();
            let has_mate = machines.any(|(uid, machine)| machine.group == name && is_known(uid));
            let holds = match backend.keeps_groups() {
                true => *id == name && backend.groups.lock().contains(&*group.name),
                false => !has_mate || group.policy != GroupPolicy::AntiAffinity,
            };
            self.require(holds, "G1", format_args!("{host} takes {uid} against its server group"));
        }
    }

    /// G1 for a resize, which takes effect at a boot.
    fn check_cpus(&self, backend: &Backend, Order { uid, size, .. }: &Order) {
        let (own, others): (Vec<_>, Vec<_>) =
            backend.inventory().into_iter().partition(|(it, _)| it == uid);
        let (needs, used) =
            (size.get("cpu"), others.iter().map(|(_, it)| it.size.get("cpu")).sum::<u64>());
        self.count_if(own.iter().any(|(_, machine)| machine.size.get("cpu") != needs), "resize");
        let over = format_args!("{} uses {used} CPUs, and boots {uid} with {needs}", backend.host);
        self.require(used + needs <= CPUS, "G1", over);
    }

    /// G3 for a boot on another host, and G6 for another boot on the same.
    fn check_boot(&self, facts: &Observations, backend: &Backend, history: &VmHistory, uid: Uid) {
        let Backend { host, agent, .. } = backend;
        for (other, its_agent) in history.booted_on.iter().filter(|(other, _)| other != host) {
            // A drain excuses a new copy only once the old one is gone.
            let is_there = self.copies(uid).iter().any(|(backend, _)| backend.host == *other);
            if facts.drained.contains(other) && !is_there {
                continue;
            }
            self.count("second copy");
            if backend.machine(uid).is_none() {
                self.check_side(facts, backend, uid);
            }
            let is_excused = facts.excuses_twin(history, uid, [(host, agent), (other, its_agent)]);
            self.require(
                is_excused,
                "G3",
                format_args!("{uid} boots on {host} as well as {other}"),
            );
        }
        if let Some(home) = history.known_on.as_ref().filter(|home| *home != host) {
            let moved = format_args!("{uid} waits for {home}, and boots on {host}");
            self.require(facts.is_disposable(history, uid), "G3", moved);
        }
        let count = |power| facts.count_specs(history, uid, |spec| spec.power == power);
        let is_switched = facts.switched.contains(name_stem(&history.spec.name));
        let starts =
            if count(Power::Stopped) > 0 || is_switched { count(Power::Running) } else { 1 };
        // An owner starts a replica again each time that a user stops it.
        let starts =
            starts + history.spec.derived.owner.as_ref().map_or(0, |_| count(Power::Stopped));
        let starts = starts + history.lost_switches;
        let restarts = history.ends_at.is_some()
            && facts.count_specs(history, uid, |spec| spec.restart != Restart::Never) > 0;
        // An owner may give a replica a restart policy later.
        let restarts =
            restarts || (history.ends_at.is_some() && history.spec.derived.owner.is_some());
        let boots = backend.machine(uid).map_or(0, |machine| machine.boots as usize) + 1;
        let again = format_args!("{uid} boots {boots} times on {host}, for {starts} starts");
        self.require(boots <= starts || restarts || history.ordered_on.len() > 1, "G6", again);
    }

    /// Checks a stop or destroy that nobody asked for outright. G6 and G8: only a drain or another
    /// copy may cause it. G3: even then, the disk of a `wait` VM must be kept.
    fn check_end(
        &self,
        facts: &Observations,
        backend: &Backend,
        order: &Order,
        deed: BackendAction,
    ) {
        let (uid, history) = (order.uid, &facts.histories[&order.uid]);
        let is_member = history.spec.derived.owner.is_some();
        let was_promised =
            is_member || facts.requests.iter().any(|request| request.uid() == Some(uid));
        let has_booted = backend.machine(uid).is_some_and(|machine| machine.boots > 0);
        // `check_loss` decides whether an owner may remove a replica.
        if !was_promised || !has_booted || (is_member && deed == BackendAction::Destroy) {
            return;
        }
        let unasked = format_args!("{deed:?} of {uid} on {}, which nobody asked for", backend.host);
        // A copy that was never seen to run may also yield to a copy that is stopped.
        let has_heir = history.booted_on.iter().any(|(host, _)| *host != backend.host)
            || (!order.has_run && history.ordered_on.len() > 1);
        let is_drained = deed == BackendAction::Destroy && facts.drained.contains(&backend.host);
        self.require(
            has_heir || is_drained,
            if deed == BackendAction::Stop { "G6" } else { "G8" },
            unasked,
        );
        self.require(
            deed == BackendAction::Stop || facts.is_disposable(history, uid),
            "G3",
            unasked,
        );
    }

    pub(crate) fn boots(&self, uid: Uid) -> u32 {
        self.facts.lock().histories.get(&uid).map_or(0, |history| history.boots)
    }

    /// Notes the `wait` VMs whose place every member has come to know.
    pub(crate) fn note_known_placements(&self) {
        let (mut facts, agents) = (self.facts.lock(), self.agents());
        for backend in self.backends() {
            for (uid, machine) in backend.inventory() {
                let history = facts.histories.get_mut(&uid).unwrap();
                let is_alone = history.ordered_on.len() == 1 && machine.is_on();
                let knows = |agent: &Arc<crate::Agent>| {
                    let entry = VmEntry::of(&agent.disk().bundle(uid));
                    matches!(entry.placement_state(), PlacementState::Admitted(claim, copy) if copy.has_run && claim.host == backend.host)
                };
                if history.spec.on_host_lost == OnHostLost::Wait
                    && history.known_on.is_none()
                    && is_alone
                    && agents.iter().all(knows)
                {
                    history.known_on = Some(backend.host.clone());
                }
            }
        }
    }
}
