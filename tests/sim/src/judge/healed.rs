//! What must hold once the faults have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::Declared;
use shoal_cluster::{EventQuery, Record};
use shoal_model::api::{Host, HostState, Vm};
use shoal_model::life::Restart;
use shoal_model::task::TaskSpec;
use shoal_model::{OnHostLost, Phase, Power, Reason, Uid};
use shoal_node::Node;

use super::deeds::BackendAction;
use super::members::{has_room, suits};
use super::requests::Reply;
use super::{Judge, Observations};
use crate::world::backend::MISTYPED_IMAGE;
use crate::{Agent, minutes, seconds, trace};

/// How long nothing must happen for the cluster to be at rest. This is longer than any pause
/// between a node's retries.
const QUIET: Duration = seconds(65);
const TIMEOUT: Duration = minutes(10);

impl Judge {
    pub(super) fn running_agents(&self) -> Vec<(Arc<Agent>, Arc<Node>)> {
        let serving = |agent: Arc<Agent>| agent.serving().map(|(_, node)| (agent, node));
        self.agents().into_iter().filter_map(serving).collect()
    }

    /// G7: there comes a time when no agent writes and no provider is asked to act.
    pub(crate) async fn await_quiet(&self) {
        let activity = || {
            let writes: Vec<_> = self.agents().iter().map(|agent| agent.disk().version()).collect();
            (writes, self.backends().iter().map(|backend| *backend.steps.lock()).sum::<u64>())
        };
        let (began, mut last, mut since) = (trace::now(), activity(), trace::now());
        while trace::now() < since + QUIET && self.verdict().is_none() {
            tokio::time::sleep(seconds(5)).await;
            if std::mem::replace(&mut last, activity()) != last {
                since = trace::now();
            }
            self.require(since < began + TIMEOUT, "G7", "the cluster never comes to rest");
        }
    }

    pub(crate) async fn check_healed(&self) {
        let running = self.running_agents();
        let ((first, node), others) = running.split_first().unwrap();
        let list = async |node: &Node| node.queries.vms.list(None, 100_000).await.unwrap().0;
        let (vms, hosts, ledger) =
            (list(node).await, node.queries.hosts.list(None, 1000).items, first.ledger());
        for Host { name, status, .. } in &hosts {
            let [used, all] = [&status.used, &status.capacity].map(|some| some.get("slots"));
            trace::say("at rest", format_args!("host {name} uses {used} of {all} slots"));
        }
        for Vm { spec, uid, status, .. } in &vms {
            let (phase, host, message) = (status.phase, &status.host, &status.message);
            trace::say(
                "at rest",
                format_args!("{} {uid} is {phase} on {host:?}: {message}", spec.name),
            );
        }
        for (agent, other) in others {
            let theirs = agent.ledger();
            let odd = ledger
                .iter()
                .chain(&theirs)
                .find(|one| ledger.contains(one) != theirs.contains(one));
            let pair = format_args!("{} and {}", first.name, agent.name);
            self.require(
                ledger == theirs,
                "G7",
                format_args!("{pair} differ on {}", odd.map_or("", |one| one)),
            );
            let shown = [&vms, &list(other).await].map(|vms| serde_json::json!(vms));
            self.require(shown[0] == shown[1], "G7", format_args!("{pair} show different VMs"));
        }
        self.check_members(&running);
        for vm in &vms {
            // A VM that is finishing its work has given up its name. Its message gives an alias.
            let alias = vm
                .status
                .message
                .split_once("`shoal delete vm ")
                .filter(|_| vm.status.phase == Phase::Deleting);
            let alias = alias.and_then(|(_, rest)| rest.split('`').next()?.parse().ok());
            let found = node
                .queries
                .vms
                .get(alias.as_ref().unwrap_or(&vm.spec.name))
                .await
                .ok()
                .map(|found| found.uid);
            let hidden = format_args!("{} cannot be reached by its name, {}", vm.uid, vm.spec.name);
            self.require(found == Some(vm.uid), "G4", hidden);
            self.check_vm(vm, &vms, &hosts);
        }
        self.check_promises(&self.facts.lock(), &vms);
        self.check_hosts(&vms, &hosts);
        let events = self.list_overruled_edits().await;
        for vm in vms.iter().filter(|vm| vm.status.pool.is_none() && vm.status.task.is_none()) {
            self.check_edits("vm", vm.uid, &vm.spec.to_value(), &events);
        }
        self.check_warnings();
        self.check_owners(&vms, &hosts, &events).await;
        self.count_recoveries(node, &vms).await;
    }

    fn check_members(&self, running: &[(Arc<Agent>, Arc<Node>)]) {
        let names: BTreeSet<_> = running.iter().map(|(agent, _)| &agent.name).collect();
        for (agent, node) in running {
            let (policy, at) = (node.queries.policy.get(), &agent.name);
            let agents = &policy.status.agents;
            let is_whole = agents.iter().all(|one| one.state == HostState::Up)
                && agents.iter().map(|one| &one.agent).eq(names.iter().copied());
            self.require(is_whole, "G7", format_args!("{at} lists these members: {agents:?}"));
            let facts = self.facts.lock();
            self.require(policy.generation >= facts.policy_generation, "G2", "a policy was lost");
            // Agents cannot load a policy whose code was only on the disk that was lost.
            let is_used = agents.iter().all(|one| one.current) || !self.has_code(&policy.choice);
            self.require(is_used, "G7", format_args!("{at} sees several policies in use"));
        }
    }

    pub(super) fn has_policy(&self) -> bool {
        self.has_code(&self.running_agents()[0].1.queries.policy.get().choice)
    }

    fn has_code(&self, choice: &shoal_model::policy::PolicyChoice) -> bool {
        let on_disk =
            |code| self.running_agents().iter().any(|(agent, _)| agent.disk().has_blob(&code));
        choice.digest.is_none_or(on_disk)
    }

    /// Whether this VM's task names a host that does not exist. Only that host would reconcile the
    /// task, so its replicas stay as they are.
    fn awaits_tasks_host(&self, uid: Uid, hosts: &[Host]) -> bool {
        let Some(owner) = self.derived(uid).owner else { return false };
        let records = self.running_agents()[0].0.disk().bundle(owner.uid);
        let task = Record::find::<Declared<TaskSpec>>(&records);
        task.is_some_and(|task| hosts.iter().all(|host| host.name != task.spec.host))
    }

    /// G3 and G6: one copy runs, where the cluster says. G7: nothing is left on its way.
    fn check_vm(&self, Vm { spec, uid, status, .. }: &Vm, vms: &[Vm], hosts: &[Host]) {
        let mut copies = self.copies(*uid);
        let is_busy = |machine: &_| self.facts.lock().busyness(*uid, machine).1;
        if status.phase == Phase::Deleting && copies.iter().any(|(_, machine)| is_busy(machine)) {
            return self.count("busy member spared");
        }
        // A busy second copy finishes before it goes.
        copies.retain(|(at, machine)| Some(&at.host) == status.host.as_ref() || !is_busy(machine));
        let on: Vec<_> =
            copies.iter().filter(|(_, one)| one.is_on()).map(|(at, _)| &at.host).collect();
        let (phase, reason, host) = (status.phase, &status.reason, &status.host);
        let told = format_args!("{uid} is {phase} ({reason}) on {host:?}, and runs on {on:?}");
        self.require(on.len() <= 1, "G3", told);
        let expected = Vec::from_iter(host.iter().filter(|_| phase == Phase::Running));
        self.require(on == expected, "G6", told);
        let has_lost_its_host = matches!(reason, Reason::HostForgotten | Reason::HostRejoined);
        let may_have_ended = self
            .facts
            .lock()
            .histories
            .get(uid)
            .is_some_and(|history| history.ends_at.is_some() || history.has_ended());
        let is_remote = host.as_ref().is_some_and(|host| host.ends_with("-far"));
        // A restored directory may have forgotten a delete that it alone had, and carried out.
        let may_have_ended = may_have_ended || self.facts.lock().was_undeleted(&spec.name, *uid);
        let is_excused = spec.on_host_lost == OnHostLost::Wait
            || spec.power == Power::Stopped
            || may_have_ended
            || (*reason == Reason::HostRejoined && (spec.at_most_once || is_remote));
        let is_settled = match phase {
            Phase::Failed | Phase::Unknown if has_lost_its_host => is_excused,
            Phase::Running => spec.power == Power::Running,
            Phase::Stopped => spec.power == Power::Stopped || *reason == Reason::ShutDown,
            // Editing a replica that has just gone creates a standalone VM, which nobody repairs.
            // `check_task` decides whether a task should have replaced a failing VM.
            Phase::Starting if *reason == Reason::BackOff => {
                matches!(spec.image.as_deref(), Some("broken" | MISTYPED_IMAGE))
                    && (status.pool.is_none() || self.awaits_tasks_host(*uid, hosts))
            }
            Phase::Succeeded => {
                self.facts.lock().histories[uid].has_done_its_job(BackendAction::Stop)
            }
            Phase::Pending if *reason == Reason::HostRejoined => true,
            Phase::Pending => !self.could_place(*uid, vms, hosts),
            Phase::Failed
                if spec.restart != Restart::Never
                    && spec.power == Power::Running
                    && *reason != Reason::Vanished =>
            {
                false
            }
            Phase::Failed => may_have_ended,
            _ => false,
        };
        self.require(is_settled, "G7", told);
        // Every `ttl` that a seed generates is shorter than the quiet period that has just passed.
        let is_overdue = spec.ttl.is_some_and(|ttl| ttl.0 < QUIET)
            && phase == Phase::Running
            && status.pool.is_none();
        self.require(!is_overdue, "G7", format_args!("{uid} has outlived its ttl"));
        for (backend, _) in copies.iter().filter(|(at, _)| Some(&at.host) != host.as_ref()) {
            let is_reported =
                status.other_copies.iter().any(|copy| copy.host == backend.host && copy.kept);
            let may_stay =
                is_reported && (spec.on_host_lost == OnHostLost::Wait || has_lost_its_host);
            self.require(
                may_stay,
                "G3",
                format_args!("{uid} has a stray copy on {}", backend.host),
            );
        }
    }

    /// Whether a pending VM fits on a host that no VM ahead of it could use.
    fn could_place(&self, uid: Uid, vms: &[Vm], hosts: &[Host]) -> bool {
        let turn = |vm: &Vm| (-vm.spec.priority, vm.created_at, vm.uid);
        let vm = vms.iter().find(|vm| vm.uid == uid).unwrap();
        let ahead = vms
            .iter()
            .filter(|other| other.status.phase == Phase::Pending && turn(other) < turn(vm));
        let open = hosts.iter().filter(|host| {
            suits(&vm.spec, host)
                && has_room(&vm.spec, host, None)
                && self.group_allows(vm, &host.name, vms)
        });
        // Each VM ahead in the line may have one host kept free for it.
        let blockers =
            ahead.filter(|other| open.clone().any(|host| suits(&other.spec, host))).count();
        let is_stranded = vm.spec.at_most_once && vm.status.reason == Reason::PlacerUnreachable;
        open.count() > blockers && self.has_policy() && !is_stranded
    }

    /// G2: what was acknowledged is there. G7: what was deleted is not.
    fn check_promises(&self, facts: &Observations, vms: &[Vm]) {
        let by_uid: BTreeMap<_, _> = vms.iter().map(|vm| (vm.uid, vm)).collect();
        for (number, request) in facts.requests.iter().enumerate() {
            let Reply::Acknowledged { uid, generation, copies } = request.reply else { continue };
            if copies <= facts.disks_lost.len() {
                continue;
            }
            match (by_uid.get(&uid), request.spec()) {
                (found, None) => self.require(
                    found.is_none(),
                    "G7",
                    format_args!("{uid} is back after #{number}"),
                ),
                (None, Some(_)) => {
                    let lost = format_args!("{uid} from #{number} is gone, and was never deleted");
                    self.require(facts.may_be_deleted(&request.name, uid), "G2", lost);
                }
                (Some(vm), Some(_)) => {
                    self.require(
                        vm.generation >= generation,
                        "G2",
                        format_args!("#{number} was undone"),
                    );
                }
            }
        }
    }

    /// G1: each host counts every VM that it really has. G7: no host keeps a deleted VM.
    fn check_hosts(&self, vms: &[Vm], hosts: &[Host]) {
        for backend in self.backends() {
            let Some(Host { name, status, .. }) =
                hosts.iter().find(|host| host.name == backend.host)
            else {
                continue;
            };
            let machines = backend.inventory();
            let (real, counted) = (
                machines.iter().map(|(_, one)| one.size.get("slots")).sum::<u64>(),
                status.used.get("slots"),
            );
            self.require(
                real <= counted,
                "G1",
                format_args!("{name} uses {real} slots, and counts {counted}"),
            );
            let placed = vms.iter().filter(|vm| {
                let copies = vm.status.other_copies.iter().map(|copy| &copy.host);
                let own = vm
                    .status
                    .host
                    .iter()
                    .filter(|_| !vm.status.reason.to_string().starts_with("host-"));
                copies.chain(own).any(|host| host == name)
            });
            let leak =
                format_args!("{name} counts {} VMs, and is not said to have as many", status.vms);
            self.require(placed.count() >= status.vms as usize, "G7", leak);
            for (uid, _) in machines.iter().filter(|(uid, _)| !vms.iter().any(|vm| vm.uid == *uid))
            {
                let is_orphan = !self.facts.lock().disks_lost.is_empty()
                    && status.unknown_vms.contains(&uid.to_string());
                self.require(is_orphan, "G7", format_args!("{name} still has {uid}"));
            }
        }
    }

    async fn count_recoveries(&self, node: &Node, vms: &[Vm]) {
        let events =
            node.ledger.list_events(EventQuery { limit: 10_000, ..EventQuery::default() }).await;
        for event in events.unwrap() {
            match &*event.reason {
                "taken-over" => self.count("take-over"),
                "replaced" => self.count("replacement"),
                "reinstated" => self.count("reinstatement"),
                "copy-removed" => self.count("copy removed"),
                "copy-kept" => self.count("copy kept"),
                "member-failed" => self.count("member replaced"),
                "back-off" => self.count("restart"),
                "expired" => self.count("expiry"),
                "adopted" if event.subject.uid.is_some() => self.count("adoption by a new member"),
                _ => {}
            }
        }
        for _ in vms.iter().filter(|vm| vm.spec.name.contains(".conflict-")) {
            self.count("name conflict");
        }
    }
}
