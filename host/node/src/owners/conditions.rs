//! The conditions of a pool or a task. Every agent works them out for itself, so none goes stale
//! while the owner's controller is away.

use std::collections::BTreeSet;

use shoal_cluster::kinds::Trouble;
use shoal_model::api::HostState;
use shoal_model::{Condition, plural};
use shoal_placement::Replica;

use super::inventory::OwnerInventory;
use super::replica_set::ReplicaSet;

/// Why a condition is false: a reason, and a message.
type Cause = (String, String);

fn cause(reason: &str, message: impl Into<String>) -> Option<Cause> {
    Some((reason.into(), message.into()))
}

impl OwnerInventory {
    pub(crate) fn conditions(&self) -> Vec<Condition> {
        let obstacles = match self.spec.blueprint.host() {
            None => vec![
                ("ready", self.why_not_ready()),
                ("updated", self.why_not_made().or_else(|| self.why_not_ready())),
                ("healthy", self.find_trouble(|it| it.reason != Trouble::PULLING)),
            ],
            Some(_) => vec![
                ("prepared", self.find_trouble(|it| it.reason == "invalid")),
                ("online", self.why_offline()),
                ("distributed", self.why_not_made()),
                ("available", self.why_not_ready()),
                ("cleaned", self.why_not_cleaned()),
            ],
        };
        let updated_at = self.note.at.max(self.spec.changed_at);
        let condition = |kind: &str, status, (reason, message)| {
            let since = self.note.since.get(kind).filter(|(then, _)| *then == status);
            let changed_at = since.map_or(updated_at, |(_, at)| *at);
            Condition { kind: kind.into(), status, reason, message, changed_at, updated_at }
        };
        let conflict = (self.alias.is_some() && !self.spec.is_deleting).then(|| {
            let (kind, name) = (self.spec.blueprint.kind(), self.spec.blueprint.name());
            let message =
                format!("an older {kind} has its name, {name}; delete the one that is not wanted");
            condition("name-conflict", true, ("created-apart".into(), message))
        });
        let each = obstacles.into_iter().map(|(kind, obstacle)| {
            condition(kind, obstacle.is_none(), obstacle.unwrap_or((kind.into(), String::new())))
        });
        each.chain(conflict).collect()
    }

    /// What the controller has noted against a set. A note of an earlier generation does not count.
    pub(crate) fn trouble_of(&self, set: &ReplicaSet) -> Option<&Trouble> {
        self.note.troubles.get(&set.part.name).filter(|_| self.note.observed == self.spec.rank)
    }

    fn find_trouble(&self, counts: impl Fn(&Trouble) -> bool) -> Option<Cause> {
        let mut troubles = self.sets.iter().filter_map(|set| self.trouble_of(set));
        troubles.find(|it| counts(it)).and_then(|it| cause(&it.reason, &it.message))
    }

    pub(crate) fn why_offline(&self) -> Option<Cause> {
        let host = self.spec.blueprint.host()?;
        match self.host_state {
            None => cause("no-host", format!("there is no host named {host} yet")),
            Some(HostState::Up) => None,
            Some(state) => cause(&format!("host-{state}"), format!("{host} is {state}")),
        }
    }

    fn why_deleting(&self) -> Option<Cause> {
        cause("deleting", "it is being deleted").filter(|_| self.spec.is_deleting)
    }

    /// Tells of replicas that the owner no longer wants, and that are still there.
    fn why_not_gone(&self) -> Option<Cause> {
        let hosts = BTreeSet::from_iter(self.leaving.iter().flatten().map(|host| &**host));
        let from = if hosts.is_empty() { "" } else { " from " };
        let (hosts, count) =
            (Vec::from_iter(hosts).join(", "), self.leaving.len() + self.unwanted.len());
        cause("removing", format!("removing {}{from}{hosts}", plural(count, "VM")))
            .filter(|_| count > 0)
    }

    pub(crate) fn why_not_made(&self) -> Option<Cause> {
        let wanted: usize = self.sets.iter().map(|set| set.part.replicas).sum();
        let updated: usize =
            self.sets.iter().map(|set| set.updated_count().min(set.part.replicas)).sum();
        let is_seen = self.spec.blueprint.host().is_none() || self.note.observed == self.spec.rank;
        let any_busy = |counts: fn(&Replica) -> bool| {
            self.sets.iter().flat_map(|set| &set.replicas).any(|it| it.is_busy && counts(it))
        };
        let lag = match (is_seen, self.sets.iter().all(ReplicaSet::is_made)) {
            (false, _) => cause("not-seen", "its host has not seen this generation"),
            (true, false) if updated == wanted => {
                let rest = if any_busy(|_| true) { "; busy ones finish first" } else { "" };
                cause("removing", format!("removing the VMs that are too many{rest}"))
            }
            (true, false) => {
                let rest = match self.find_trouble(Trouble::is_delay) {
                    Some((_, obstacle)) => format!("; {obstacle}"),
                    None if any_busy(|it| !it.is_current) => {
                        "; busy ones are replaced as they end".into()
                    }
                    None => String::new(),
                };
                cause("updating", format!("{updated} of {wanted} are up to date{rest}"))
            }
            (true, true) => self.why_not_gone(),
        };
        self.why_deleting().or(lag)
    }

    pub(crate) fn why_not_ready(&self) -> Option<Cause> {
        let wanted: usize = self.sets.iter().map(|set| set.part.replicas).sum();
        let ready: usize =
            self.sets.iter().map(|set| set.ready_count().min(set.part.replicas)).sum();
        let reason =
            self.find_trouble(|it| !it.is_delay()).map_or("waiting".into(), |(reason, _)| reason);
        let lack =
            cause(&reason, format!("{ready} of {wanted} are ready")).filter(|_| ready < wanted);
        self.why_deleting().or_else(|| self.why_offline()).or(lack)
    }

    pub(crate) fn why_not_cleaned(&self) -> Option<Cause> {
        match self.host_state {
            _ if !self.spec.is_deleting => cause("in-use", ""),
            // The task's host may have made VMs that nobody else has heard of.
            Some(HostState::Unreachable | HostState::Lost) => {
                self.why_offline().map(|(reason, message)| {
                    let name = self.alias.as_ref().unwrap_or(self.spec.blueprint.name());
                    (
                        reason,
                        format!(
                            "{message}; wait for it, or run `shoal delete task {name} --force`"
                        ),
                    )
                })
            }
            _ => self.why_not_gone(),
        }
    }
}
