//! Finds ended VMs, by asking every agent in sight for its own.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use shoal_cluster::{Database, EndedQuery};
use shoal_model::api::Vm;
use shoal_model::ended::VmPage;
use shoal_model::{Name, Phase, Timestamp, Uid, format_duration};

use super::EndedVms;
use crate::error::{NodeError, Result};
use crate::queries::PAGE_BYTES;
use crate::rpc::{Request, Response};
use crate::world::Contact;

/// Of the VMs that have had one name, this many are looked at to find the last two.
const LATEST_OF_A_NAME: usize = 8;
const LATEST_EVENTS: usize = 100;

fn sort_key(vm: &Vm) -> (Timestamp, Uid) {
    (vm.status.ended.as_ref().map_or(Timestamp(i64::MAX), |ending| ending.at), vm.uid)
}

impl EndedVms {
    /// Lists ended VMs, newest first. `name` may also be a uid.
    pub async fn list(
        &self,
        name: Option<Name>,
        before: Option<(Timestamp, Uid)>,
        limit: usize,
    ) -> VmPage {
        let agents = self.peers.view().in_sight().len().max(1);
        let query = EndedQuery { name, before, limit, bytes: PAGE_BYTES / agents };
        let (mut items, mut heard, mut horizon) = (Vec::<Vm>::new(), Vec::new(), None);
        for (agent, response) in self.peers.call_everyone(Request::Ended(query)).await {
            let Response::Ended { bodies, has_more } = response else { continue };
            let vms: Vec<Vm> =
                bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect();
            horizon = horizon.max(vms.last().filter(|_| has_more).map(sort_key));
            items.extend(vms);
            heard.push(agent);
        }
        // The page stops where an answer was cut short, or that agent's older VMs would be skipped.
        items.retain(|vm| Some(sort_key(vm)) >= horizon);
        items.sort_by_key(|vm| Reverse(sort_key(vm)));
        let has_more = horizon.is_some() || items.len() > limit;
        items.truncate(limit);
        let next = items.last().filter(|_| has_more).map(sort_key);
        // Two agents may each have marked a VM before hearing of the other's mark.
        let mut seen = BTreeSet::new();
        items.retain(|vm| seen.insert((vm.uid, vm.status.host.clone())));
        let next = next.map(|(at, uid)| format!("{}~{uid}", at.0));
        VmPage { items, next, silent_agents: self.peers.view().members_except(&heard) }
    }

    /// The VM that last had this name and is gone, or the one with this uid.
    pub async fn get(&self, name: &Name) -> Result<Vm> {
        self.count_back(name, Vec::new(), 0).await?.ok_or_else(|| self.vms.not_found(name))
    }

    /// The last record of a VM that is gone, if an agent in sight still has it.
    pub async fn by_uid(&self, uid: Uid) -> Option<Vm> {
        self.list(Some(uid.to_name()), None, 1).await.items.pop()
    }

    /// The VM that has this name or uid, or else the last that had it. With `previous`, the one
    /// before that.
    pub async fn find_current_or_ended(&self, name: &Name, previous: bool) -> Result<Vm> {
        let current = match (self.vms.get_placed(name).await, Uid::from_name(name)) {
            (Err(NodeError::NotFound(_)), Some(uid)) => self.vms.by_uid(uid).await?,
            (Err(NodeError::NotFound(_)), None) => None,
            (found, _) => Some(found?),
        };
        let mut known = Vec::from_iter(current);
        if !previous && let Some(current) = known.pop() {
            return Ok(current);
        }
        // A pool gives a name to its next VM while the last one is still being removed.
        let (mut leaving, _) =
            self.vms.list(Some((name.clone(), Uid::MIN)), LATEST_OF_A_NAME).await?;
        leaving.retain(|vm| vm.spec.name == *name && vm.status.phase == Phase::Deleting);
        leaving.retain(|vm| known.iter().all(|current| current.uid != vm.uid));
        leaving.sort_by_key(|vm| Reverse(vm.created_at));
        known.extend(leaving);
        self.count_back(name, known, previous.into()).await?.ok_or_else(|| match previous {
            false => self.vms.not_found(name),
            true => NodeError::NotFound(format!(
                "no earlier VM named {name} has ended in the last {}; `shoal get vms --ended` lists those that have",
                format_duration(self.retention().time)
            )),
        })
    }

    /// How to reach the agent that has the logs of an ended VM. None if that is this agent.
    pub fn agent_with_logs(&self, vm: &Name, agent: &Name) -> Result<Option<Contact>> {
        let view = self.peers.view();
        let found = view.index.fleet.members().find(|(_, member)| member.name == *agent);
        let (member, _) = found.ok_or_else(|| {
            NodeError::Conflict(format!("the logs of {vm} were on {agent}, which was forgotten"))
        })?;
        if member == view.me {
            return Ok(None);
        }
        self.peers.contact(member).filter(|_| view.sees(member)).map(Some).ok_or_else(|| {
            NodeError::Unavailable(format!(
                "the logs of {vm} are on {agent}, which is unreachable; try again when it is back"
            ))
        })
    }

    /// Gives a peer this agent's own records.
    pub(crate) async fn answer(&self, query: EndedQuery) -> Result<Response> {
        let since = self.cutoff();
        let read = self.ledger.with_database(move |database| database.ended(&query, since));
        read.await.map(|(bodies, has_more)| Response::Ended { bodies, has_more })
    }

    /// Counts back through the VMs that have had a name: those `known` to the ledger, then the
    /// ended.
    async fn count_back(
        &self,
        name: &Name,
        mut known: Vec<Vm>,
        steps: usize,
    ) -> Result<Option<Vm>> {
        if steps < known.len() {
            return Ok(Some(known.swap_remove(steps)));
        }
        let VmPage { mut items, silent_agents, .. } =
            self.list(Some(name.clone()), None, LATEST_OF_A_NAME).await;
        // This agent may not have heard yet that one of the known VMs is gone.
        let copy = |vm: &Vm| (vm.uid, vm.status.scheduled_at);
        items.retain(|ended| known.iter().all(|vm| copy(vm) != copy(ended)));
        known.extend(items);
        let found = known.get(steps);
        if !silent_agents.is_empty() && self.may_have_missed(name, &known, found).await? {
            return Err(NodeError::Unavailable(format!(
                "what is left of {name} may be on {}, which is unreachable; try again when it is back",
                silent_agents.join(" or ")
            )));
        }
        Ok(found.cloned())
    }

    /// Whether events tell of a VM of this name that came after the one which was found, and of
    /// which no agent in sight has a record. An older VM's output must not pass for that VM's.
    async fn may_have_missed(&self, name: &Name, known: &[Vm], found: Option<&Vm>) -> Result<bool> {
        if Uid::from_name(name).is_some() {
            return Ok(found.is_none());
        }
        let (since, name) = (found.map_or(self.cutoff(), |vm| sort_key(vm).0), name.clone());
        let read =
            move |database: &mut Database| database.latest_events("vm", &name, LATEST_EVENTS);
        let events = self.ledger.with_database(read).await?;
        let is_unknown = |uid| known.iter().all(|vm| vm.uid != uid);
        Ok(events
            .iter()
            .any(|event| event.last_at > since && event.subject.uid.is_some_and(is_unknown)))
    }
}
