//! G8, no surprise loss: each time that a back end ends a busy VM or destroys a disk, some request
//! or the VM's own spec must have asked for that.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use shoal_model::derived::Owner;
use shoal_model::life::Then;
use shoal_model::pool::GroupPolicy;
use shoal_model::{Power, Uid, parse_duration};

use super::changes::Change;
use super::deeds::{BackendAction, VmHistory};
use super::fields::{Fields, fields_of};
use super::origins::kind_of;
use super::requests::{is_deleted, name_stem};
use super::{Judge, Observations};
use crate::agent::CPUS;
use crate::world::backend::{Backend, MISTYPED_IMAGE, SimVm};
use crate::{seconds, trace};

/// The keys that can change on a running replica. A task's VM can also change `SIZES`.
const IN_PLACE: [&str; 9] = [
    "name",
    "labels",
    "annotations",
    "priority",
    "power",
    "restart",
    "ttl",
    "on_host_lost",
    "pull_policy",
];
const SIZES: [&str; 3] = ["cpu", "memory", "disk"];

/// Every entry that a replica's owner may have had during the replica's life.
struct Entries<'a> {
    owner: &'a Owner,
    stored: &'a [Fields],
    changes: Vec<&'a Change>,
    /// The path prefixes, in the owner's entry, of the pool's keys and of the replica's VM keys.
    pool: String,
    vm: String,
}

impl<'a> Entries<'a> {
    fn of(facts: &'a Observations, history: &'a VmHistory, uid: Uid) -> Option<Self> {
        let (owner, origin) = (history.spec.derived.owner.as_deref()?, &facts.origins[&uid]);
        let (pool, vm) = match &owner.pool {
            Some(_) if !owner.is_task => (String::new(), "template.".into()),
            Some(pool) => (format!("pool.{pool}."), format!("pool.{pool}.template.")),
            None => {
                let part = format!("vm.{}.", &history.spec.name[owner.name.len() + 1..]);
                (part.clone(), part)
            }
        };
        let changes = facts.changes_since(origin, owner).into_iter().map(|(_, it)| it).collect();
        Some(Self { owner, stored: &origin.entries, changes, pool, vm })
    }

    fn all(&self, path: &str) -> Vec<&'a Fields> {
        let sent = self.changes.iter().filter(|change| change.covers(path));
        self.stored.iter().chain(sent.map(|change| &change.fields)).collect()
    }

    /// Every value that a field may have had. Edits merge by field, so each may have been combined
    /// with any value of another field.
    fn values(&self, path: &str) -> Vec<Option<&'a Value>> {
        let presence = format!("{}name", self.pool);
        let has_part = |entry: &&Fields| !self.owner.is_task || entry.contains_key(&presence);
        self.all(path).into_iter().filter(has_part).map(|entry| entry.get(path)).collect()
    }

    fn vm_values(&self, key: &str) -> Vec<Option<&'a Value>> {
        match key {
            "host" if self.owner.is_task => self.values(key),
            _ => self.values(&format!("{}{key}", self.vm)),
        }
    }

    fn drops_it(&self) -> bool {
        let presence = format!("{}name", self.pool);
        self.owner.is_task && self.all(&presence).iter().any(|it| !it.contains_key(&presence))
    }

    /// For each `update` value that the pool may have had, whether the strategy is `on-finish`.
    fn are_on_finish(&self) -> Vec<bool> {
        let updates = self.values(&format!("{}update", self.pool)).into_iter();
        updates.map(|update| update.is_some_and(|it| it["strategy"] == "on-finish")).collect()
    }
}

/// The judge's only definition of *busy*. `is_on_finish` is `None` for a VM in no pool.
pub(super) fn is_busy(history: &VmHistory, machine: &SimVm, is_on_finish: Option<bool>) -> bool {
    let then = history.spec.startup.as_ref().map(|startup| startup.then);
    match (is_on_finish, then) {
        (Some(true), None) => machine.is_seen_running(),
        (Some(true), Some(Then::Keep)) => machine.has_begun_script(),
        (Some(false), Some(Then::Keep)) => false,
        _ => machine.runs_script(),
    }
}

impl Observations {
    /// Whether the VM is busy under (every, at least one) strategy that its pool may have had.
    pub(super) fn busyness(&self, uid: Uid, machine: &SimVm) -> (bool, bool) {
        let history = &self.histories[&uid];
        let pool = Entries::of(self, history, uid).filter(|entries| entries.owner.pool.is_some());
        let strategies =
            pool.map_or(vec![None], |it| it.are_on_finish().into_iter().map(Some).collect());
        let mut verdicts = strategies.into_iter().map(|it| is_busy(history, machine, it));
        let is_ever = verdicts.clone().any(|is_busy| is_busy);
        (is_ever && verdicts.all(|is_busy| is_busy), is_ever)
    }

    pub(super) fn has_outlived_ttl(&self, history: &VmHistory, uid: Uid) -> bool {
        let asked =
            self.requests_on(&history.spec.name, uid).filter_map(|it| Some(it.spec()?.ttl?.0));
        let given =
            Entries::of(self, history, uid).map(|it| it.vm_values("ttl")).unwrap_or_default();
        let mut ttls = asked.chain(given.into_iter().filter_map(duration_of));
        // An age is counted in whole milliseconds.
        ttls.any(|ttl| ttl <= self.origins[&uid].greatest_age() + Duration::from_millis(1))
    }

    fn may_be_stopped(&self, history: &VmHistory, uid: Uid) -> bool {
        self.count_specs(history, uid, |spec| spec.power == Power::Stopped) > 0
            || Entries::of(self, history, uid)
                .is_some_and(|it| it.vm_values("power").contains(&Some(&json!("stopped"))))
    }

    /// Whether this stop or destroy was asked for outright, and so need not wait for a busy VM.
    fn is_ordered(
        &self,
        backend: &Backend,
        history: &VmHistory,
        uid: Uid,
        deed: BackendAction,
    ) -> bool {
        let entries = Entries::of(self, history, uid);
        (deed == BackendAction::Stop && self.may_be_stopped(history, uid))
            || self.requests_on(&history.spec.name, uid).any(|request| request.spec().is_none())
            || entries.is_some_and(|it| it.drops_it() || self.declarations.may_be_retired(it.owner))
            || self.has_outlived_ttl(history, uid)
            || history.has_done_its_job(deed)
            || self.forgotten.contains(&backend.agent)
    }
}

fn duration_of(value: Option<&Value>) -> Option<Duration> {
    parse_duration(value?.as_str()?).ok()
}

impl Judge {
    /// Checks G8 for a stop or destroy. Returns whether it was asked for outright.
    pub(super) fn check_loss(
        &self,
        facts: &mut Observations,
        backend: &Backend,
        uid: Uid,
        deed: BackendAction,
    ) -> bool {
        let (history, host) = (&facts.histories[&uid], &backend.host);
        let Some(machine) = backend.machine(uid) else { return false };
        if facts.is_ordered(backend, history, uid, deed) {
            return true;
        }
        let entries = Entries::of(facts, history, uid);
        // G8 does not protect a VM left by a failed create, or by a try that lost to its repeat.
        let is_wanted = match &entries {
            Some(entries) => !self.is_withdrawn(facts, entries.owner),
            None => facts.requests.iter().any(|it| it.uid() == Some(uid)),
        };
        let ended = format_args!("{deed:?} of {uid} on {host}, which is busy");
        // A requested stop ends the VM's work, so a waiting removal may destroy the VM directly.
        let is_busy = facts.busyness(uid, &machine).0 && !facts.may_be_stopped(history, uid);
        self.require(!is_wanted || !is_busy, "G8", ended);

        let has_heir = history.booted_on.iter().any(|(other, _)| other != host)
            || (!machine.was_seen && history.ordered_on.len() > 1);
        if deed != BackendAction::Destroy || !is_wanted || !machine.has_run() || has_heir {
            return false;
        }
        let unasked = format_args!("the disk of {uid} on {host} is destroyed");
        let Some(entries) = entries else {
            if facts.drained.contains(host) {
                self.count("moved by a drain");
                let needs = machine.size.get("slots");
                let has_room =
                    |other: &Backend| other.host != *host && has_had_room(facts, other, uid, needs);
                let is_possible = self.backends().iter().any(|other| has_room(other));
                self.require(is_possible, "G8", format_args!("{unasked}, with no room elsewhere"));
            }
            return false;
        };
        let origin = &facts.origins[&uid];
        let is_real =
            |other: &Uid| self.agents().iter().any(|it| !it.disk().bundle(*other).is_empty());
        let counts = entries.values(&format!("{}replicas", entries.pool));
        let is_surplus = counts
            .iter()
            .any(|count| count.and_then(Value::as_u64).is_some_and(|it| it < origin.crowd));
        let is_pooled = entries.owner.pool.is_some();
        if (is_pooled && (history.has_ended() || is_surplus))
            || origin.namesakes.iter().any(is_real)
        {
            self.count_if(
                is_pooled && is_surplus && !history.has_ended(),
                "surplus member removed",
            );
            return false;
        }
        let is_remapped = history.spec.image.as_ref().is_some_and(|image| {
            is_pooled && facts.changes.iter().any(|it| it.kind == "image" && it.name == *image)
        });
        let group = history.spec.derived.group.as_ref().map(|group| group.policy);
        let must_move =
            is_pooled && (facts.drained.contains(host) || group == Some(GroupPolicy::Affinity));
        let is_outdated = self.is_outdated(history, &entries);
        let why =
            format_args!("{unasked}, though no request asks for a replacement that is possible");
        let stays = (!is_outdated && !is_remapped).then_some(backend);
        let is_due = is_outdated || is_remapped || must_move;
        self.require(is_due && self.could_replace(facts, uid, &entries, stays), "G8", why);
        self.count_if(is_outdated, "member updated");

        // If a single request explains the loss, its reply must have warned of that loss.
        if let [(number, change)] = facts.changes_since(origin, entries.owner)[..]
            && change.knew_placed.contains(&uid)
            && !(is_remapped || must_move)
            && !self.is_outdated(history, &Entries { changes: Vec::new(), ..entries })
        {
            facts.warnings_due.push((number, uid));
        }
        false
    }

    /// Whether a pool or a task was withdrawn: it was never acknowledged, it is deleted, and
    /// another object has had its name.
    fn is_withdrawn(&self, facts: &Observations, owner: &Owner) -> bool {
        let is_namesake = |change: &&Change| {
            (change.kind, &*change.name) == (kind_of(owner), name_stem(&owner.name))
        };
        let knows_rival = |change: &Change| {
            change.acknowledged_uid().is_some() || change.held.iter().any(|it| it.uid != owner.uid)
        };
        facts.changes.iter().all(|change| change.acknowledged_uid() != Some(owner.uid))
            && facts.changes.iter().filter(is_namesake).any(knows_rival)
            && self.agents().iter().any(|agent| is_deleted(&agent.disk().bundle(owner.uid)))
    }

    /// Whether some host of this cluster could satisfy this value of `key`.
    fn is_sound(&self, key: &str, value: Option<&Value>) -> bool {
        value.is_none_or(|value| match key {
            "image" => value != MISTYPED_IMAGE,
            "host" => self.backends().iter().any(|backend| *value == *backend.host),
            "cpu" => value.as_u64().is_some_and(|cpus| cpus <= CPUS),
            "resources.slots" => self
                .backends()
                .iter()
                .any(|backend| value.as_u64() <= Some(backend.plan.lock().slots)),
            _ => true,
        })
    }

    /// Whether the owner has asked for a different, satisfiable value of a field that can change
    /// only by replacing the VM.
    fn is_outdated(&self, history: &VmHistory, entries: &Entries<'_>) -> bool {
        let own = fields_of(&history.spec.to_written());
        let paths = entries.all("").into_iter().flat_map(Fields::keys);
        let keys = paths.filter_map(|path| path.strip_prefix(&entries.vm));
        let keys: BTreeSet<_> = keys.chain(own.keys().map(String::as_str)).collect();
        let takes_new_vm = |key: &&str| {
            let top = key.split('.').next().unwrap();
            !IN_PLACE.contains(&top) && (entries.owner.pool.is_some() || !SIZES.contains(&top))
        };
        let policy = history.spec.derived.group.as_ref().map(|group| json!(group.policy));
        let groups = entries.values(&format!("{}server_group", entries.pool));
        groups.iter().any(|group| group.map(|it| &it["policy"]) != policy.as_ref())
            || keys.into_iter().filter(takes_new_vm).any(|key| {
                let values = entries.vm_values(key);
                values.into_iter().any(|it| it != own.get(key) && self.is_sound(key, it))
            })
    }

    /// Whether some host but `other_than` has had room for the least that the entries ask for.
    fn could_replace(
        &self,
        facts: &Observations,
        uid: Uid,
        entries: &Entries<'_>,
        other_than: Option<&Backend>,
    ) -> bool {
        let slots = entries.vm_values("resources.slots").into_iter();
        let slots = slots.map(|it| it.and_then(Value::as_u64).unwrap_or(0)).min().unwrap_or(0);
        let is_mac = entries.vm_values("image").iter().all(|it| it.is_some_and(|it| it == "macos"));
        let hosts = entries.vm_values("host");
        self.backends().iter().any(|backend| {
            other_than.is_none_or(|other| other.host != backend.host)
                && hosts.iter().any(|host| host.is_none_or(|host| *host == *backend.host))
                && has_had_room(facts, backend, uid, slots + u64::from(is_mac))
        })
    }

    pub(super) fn check_warnings(&self) {
        let facts = self.facts.lock();
        for (number, uid) in &facts.warnings_due {
            let (change, spec) = (&facts.changes[*number], &facts.histories[uid].spec);
            let owner = spec.derived.owner.as_ref().map(|owner| owner.uid);
            let Some(receipt) = change.receipt.as_ref().filter(|it| Some(it.uid) == owner) else {
                continue;
            };
            self.count("loss named beforehand");
            let is_named = receipt.destroys.iter().any(|name| name_stem(name) == &*spec.name);
            let silent = format_args!(
                "the edit of {} at {:.3?} did not say that it destroys {uid}",
                change.name, change.began
            );
            self.require(is_named, "G8", silent);
        }
    }

    /// Checks that an edit to a `ttl` that a VM has outlived is refused, wherever its age can be
    /// known.
    pub(super) fn check_ttl_edit(&self, facts: &Observations, change: &Change) {
        let is_edit = change.kind == "vm" && !change.is_create && change.covers("ttl");
        let Some(ttl) = duration_of(change.fields.get("ttl")).filter(|_| is_edit) else { return };
        // A VM that is being evicted starts its age again on the next host, so skip it.
        for uid in change.knew_placed.difference(&change.knew_leaving) {
            let history = &facts.histories[uid];
            // A replica's owner may already have given it this `ttl`, through another agent.
            let given = Entries::of(facts, history, *uid).map(|it| it.vm_values("ttl"));
            let mut earlier = given.into_iter().flatten().chain(change.values_found(*uid, "ttl"));
            let had_it = earlier.any(|it| duration_of(it) == Some(ttl));
            // A VM that a drain has sent back to the queue has no age until a host admits it again.
            let is_known = history.ordered_on.len() == 1
                && (history.boots == 0 || !self.copies(*uid).is_empty())
                && !facts.is_time_in_doubt
                && facts.disks_lost.is_empty();
            if is_known && !had_it && history.ordered_at + ttl + seconds(1) < change.began {
                self.count("ttl shorter than the age");
                let age = trace::now() - history.ordered_at;
                let taken = format_args!("{uid} is {age:?} old, and was given a ttl of {ttl:?}");
                self.require(change.acknowledged_uid() != Some(*uid), "G8", taken);
            }
        }
    }
}

fn has_had_room(facts: &Observations, backend: &Backend, uid: Uid, slots: u64) -> bool {
    slots == 0 || facts.least_load(&backend.host, uid) + slots <= backend.plan.lock().slots
}
