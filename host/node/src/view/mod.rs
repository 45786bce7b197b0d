//! Turns the ledger into the objects that users read.

mod census;
mod drain;
mod losses;
mod owner;
mod policy;
mod resize;
mod vm;

use std::ops::Bound;

use shoal_cluster::{EventQuery, Fronted, Record};
use shoal_model::api::{Host, HostStatus, Page, Vm};
use shoal_model::{Event, Name, Uid};

use crate::error::{NodeError, Result};
use crate::node::State;
use crate::{Contact, Node};

pub use census::Census;
pub(crate) use vm::admitted;

/// A page ends early past this, since a spec can be large.
pub(crate) const PAGE_BYTES: usize = 8 << 20;

impl Node {
    /// A VM in the ledger, as far as this agent knows without asking.
    pub async fn view_of(&self, uid: Uid) -> Result<Option<Vm>> {
        Ok(self.view(&self.vm_bundle(uid).await?))
    }

    /// In order of name. Only the page's own records are read.
    pub async fn list_vms(
        &self,
        cursor: Option<(Name, Uid)>,
        limit: usize,
    ) -> Result<(Vec<Vm>, Option<(Name, Uid)>)> {
        let keys: Vec<_> =
            self.state.lock().index.vms_after(cursor).take(limit + 1).cloned().collect();
        let uids: Vec<_> = keys.iter().take(limit).map(|(_, uid)| *uid).collect();
        let bundles = self
            .store(move |database| {
                let (mut bundles, mut bytes) = (Vec::new(), 0);
                for uid in uids {
                    let bundle = database.bundle(uid)?;
                    bytes += bundle.iter().map(Record::weight).sum::<usize>();
                    bundles.push(bundle);
                    if bytes > PAGE_BYTES {
                        break;
                    }
                }
                Ok(bundles)
            })
            .await?;
        let next = keys[..bundles.len()].last().filter(|_| keys.len() > bundles.len()).cloned();
        Ok((bundles.iter().filter_map(|records| self.view(records)).collect(), next))
    }

    pub fn list_hosts(&self, cursor: Option<Name>, limit: usize) -> Page<Host> {
        let state = self.state.lock();
        let after = (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let mut hosts = state
            .index
            .fleet
            .hosts()
            .range(after)
            .filter_map(|(_, fronted)| self.host_view(&state, fronted));
        let items: Vec<_> = hosts.by_ref().take(limit).collect();
        let next = hosts.next().and(items.last()).map(|last| last.name.to_string());
        Page { items, next }
    }

    pub fn get_host(&self, name: &Name) -> Result<Host> {
        let state = self.state.lock();
        let host =
            state.index.fleet.hosts().get(name).and_then(|fronted| self.host_view(&state, fronted));
        host.ok_or_else(|| NodeError::no_host(&state.index.fleet, name))
    }

    fn host_view(&self, state: &State, Fronted { agent, host }: &Fronted) -> Option<Host> {
        let ((uid, member), advert) =
            (state.index.fleet.member(*agent)?, state.index.fleet.advert(*agent)?);
        let mut load = state.index.assigned_load(&host.name);
        load.used += &host.unclaimed;
        for name in host.capacity.custom.keys() {
            load.used.custom.entry(name.clone()).or_default();
        }
        let status = HostStatus {
            state: self.state_of(state, *agent),
            agent: member.name.clone(),
            address: advert.address.clone(),
            outbound_only: advert.address.is_none(),
            version: advert.version.clone(),
            remote: host.remote,
            cordoned: host.closure.is_some(),
            draining: host.is_draining(),
            policy: advert.policy.as_ref().map(|tag| tag.name.clone()),
            providers: host.providers.clone(),
            images: host.images.clone(),
            capacity: host.capacity.clone(),
            used: load.used,
            vms: load.vms,
            unknown_vms: host.unknown_vms.clone(),
        };
        let (name, settings) = (host.name.clone(), host.settings.clone());
        Some(Host {
            kind: "host".into(),
            name,
            settings,
            uid,
            generation: advert.sequence,
            created_at: host.since,
            status,
        })
    }

    pub async fn list_events(&self, query: EventQuery) -> Result<Vec<Event>> {
        self.store(move |database| database.events(&query)).await
    }

    /// The agent through which a VM's guest is reached; none if that is this one.
    pub fn agent_of(&self, vm: &Vm) -> Result<Option<Contact>> {
        let name = &vm.spec.name;
        let unplaced =
            || NodeError::Conflict(format!("{name} has no host yet ({})", vm.status.message));
        let host = vm.status.host.as_ref().ok_or_else(unplaced)?;
        let (agent, reachable) = {
            let state = self.state.lock();
            let agent = state
                .index
                .vm(vm.uid)
                .and_then(|entry| entry.target.as_ref())
                .ok_or_else(unplaced)?
                .agent;
            if state.index.fleet.has_departed(agent) {
                return Err(NodeError::Conflict(format!("{name} is gone: {}", vm.status.message)));
            }
            (agent, self.sees(&state, agent))
        };
        if agent == self.me {
            return Ok(None);
        }
        let contact = self.contact(agent).filter(|_| reachable).map(Some);
        contact.ok_or_else(|| {
            NodeError::Unavailable(format!(
                "{name} is on {host}, which is unreachable; try again when it is back"
            ))
        })
    }
}
