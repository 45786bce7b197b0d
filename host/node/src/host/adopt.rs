//! Takes on the VMs that an earlier member left on this machine, as far as the ledger knows them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::{Answer, AssignmentId, Claim, Held, Intent};
use shoal_cluster::{Body, Marks, Record, VmEntry};
use shoal_model::life::Reach;
use shoal_model::{Name, Power, Resources, Subject, Uid, VmSpec};

use super::Place;
use super::holding::Holding;
use crate::Node;
use crate::error::Result;
use crate::node::State;

/// More boots than a former member can have made with no word of them reaching a peer.
pub(super) const UNHEARD_BOOTS: u32 = 100_000;

/// A provider boots a VM only for a number that is higher than its last, which an adopter cannot
/// know. So the adopter skips ahead, but not while that would reboot a guest that still runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Adoption {
    MayRun,
    HasEnded,
}

impl Node {
    /// Has each VM that a provider lists and no host here holds looked up in the ledger.
    pub(crate) fn review_found(self: &Arc<Self>, state: &mut State) {
        let unknown = state.hosts.local.values().flat_map(|local| local.unknown());
        let uids = unknown.filter_map(|owned| owned.uid.parse().ok());
        let uids: Vec<_> = uids.filter(|uid| !state.hosts.holds(*uid)).collect();
        uids.into_iter().for_each(|uid| self.wake_tender(state, uid));
    }

    /// Another host of this agent where a former member left the VM, and which has yet to list what
    /// it has. An agent holds a VM only once, so it could not adopt that copy after admitting one.
    pub(super) fn may_find_elsewhere<'a>(
        state: &'a State,
        uid: Uid,
        host: &Name,
    ) -> Option<&'a Name> {
        let is_unlisted = |other: &Name| {
            let mut surveys =
                state.hosts.local.get(other).into_iter().flat_map(|local| local.providers.values());
            surveys.any(|survey| survey.unknown.is_none())
        };
        let mut places = state.index.vm(uid)?.replicas().map(|(claim, _)| &claim.host);
        places.find(|other| *other != host && is_unlisted(other))
    }

    fn found(state: &State, uid: Uid) -> Option<(Name, Name, Resources)> {
        state.hosts.local.iter().find_map(|(host, local)| {
            local.providers.iter().find_map(|(provider, survey)| {
                let owned =
                    survey.unknown.iter().flatten().find(|one| one.uid.parse() == Ok(uid))?;
                Some((host.clone(), provider.clone(), owned.size.clone()))
            })
        })
    }

    /// The VM then goes on, gives way or is removed, as any other copy does.
    pub(super) async fn adopt(self: &Arc<Self>, uid: Uid) -> Result<Option<Holding>> {
        let found = Self::found(&self.state.lock(), uid);
        let Some((host, provider, size)) = found else { return Ok(None) };
        if self.must_catch_up(uid) {
            return Ok(None);
        }
        let bundle = self.bundle(uid).await?;
        if !self.is_free_to_adopt(&host, &VmEntry::of(&bundle)) {
            return Ok(None);
        }
        let claims = bundle.iter().filter_map(Record::read::<Claim>);
        let last = claims.filter(|claim| claim.host == host).max_by_key(|claim| claim.answers);
        let (spec, boot, answers) = match Record::find::<Intent>(&bundle) {
            Some(Intent { spec, boot, .. }) => {
                (spec, boot, Some(last.as_ref().map_or(AssignmentId::NONE, |claim| claim.answers)))
            }
            // Only its uid is left, which is all that a provider needs in order to remove it.
            None if bundle.iter().any(|record| record.kind == Marks::KIND) => {
                let name = uid.to_string().parse().expect("a uid is a valid name");
                (Arc::new(VmSpec::named(name)), 0, None)
            }
            None => return Ok(None),
        };
        let subject = Subject::vm(&spec.name, uid);
        let event = answers.map(|_| self.event(subject, "adopted", format!("found on {host}")));
        // Few back ends list a disk's size.
        let disk = Resources::from_iter(spec.disk.map(|disk| ("disk_mib", disk.mib)));
        let mut holding = self.new_holding(host, spec, boot, provider, size.cover(&disk));
        holding.held.sizing = None;
        // The guest has its keys already, and they are not those of a seed that is drawn now.
        holding.held.key_seed = None;
        if let Some(Claim { answer: Answer::Held(held), .. }) = last
            && held.provider == holding.held.provider
        {
            // A stop that it was asked for may not have been carried out.
            let was_stopped = held.reason == Held::STOPPED || held.yielded.is_some();
            holding.power = if was_stopped { Power::Stopped } else { Power::Running };
            holding.held = *held;
            holding.held.ended &= !was_stopped;
        }
        holding.is_adopted = true;
        let can_resize = self.provider_status(&holding).is_some_and(|status| status.can_resize());
        holding.recall_size(&size, can_resize);
        // Its script may have begun with no word of that in the ledger, and must not run twice.
        if holding.spec.startup.is_some() && matches!(holding.held.reach, Reach::Waiting(_)) {
            holding.held.reach = Reach::ScriptRuns;
        }
        holding.adoption = Some(Adoption::MayRun);
        let mut write = self.holding_write(uid, &holding, answers);
        write.events.extend(event);
        self.publish(write).await?;
        let hosts = &mut self.state.lock().hosts;
        let (host, provider) = (holding.host.clone(), holding.held.provider.clone());
        hosts.held.insert(uid, Place { host, provider });
        if let Some(local) = hosts.local.get_mut(&holding.host) {
            local.book.restore(uid, holding.held.size.clone(), holding.group());
            let lists = local.providers.values_mut().filter_map(|survey| survey.unknown.as_mut());
            lists.for_each(|list| list.retain(|owned| owned.uid.parse() != Ok(uid)));
        }
        self.advert_changed.notify_one();
        Ok(Some(holding))
    }

    /// The peer that let this member in may know less than the former member did, and an old
    /// `stop` or `ttl` must not be obeyed. A VM that was sent to this member came with its entry.
    fn must_catch_up(&self, uid: Uid) -> bool {
        let state = self.state.lock();
        let target = state.index.vm(uid).and_then(|entry| entry.target.as_ref());
        !state.may_judge() && target.is_none_or(|target| target.agent != self.me)
    }

    /// Two agents may front one back end under one name, and then each lists the other's VMs.
    fn is_free_to_adopt(&self, host: &Name, entry: &VmEntry) -> bool {
        let fleet = &self.state.lock().index.fleet;
        let is_another = |agent| agent != self.me && !fleet.has_departed(agent);
        let sent_to = entry.target.iter().map(|target| (&target.host, target.agent));
        let mut places =
            sent_to.chain(entry.replicas().map(|(claim, _)| (&claim.host, claim.agent)));
        fleet.hosts().get(host).is_some_and(|fronted| fronted.agent == self.me)
            && !places.any(|(place, agent)| place == host && is_another(agent))
    }
}
