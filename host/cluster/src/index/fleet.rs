//! The members, and the hosts that each fronts.

use std::collections::BTreeMap;
use std::sync::Arc;

use shoal_model::upkeep::Service;
use shoal_model::{HostAdvert, MemberId, Name, Uid};

use crate::kinds::{Advert, Cordon, Departure, Member};

#[derive(Clone, Debug)]
pub struct Fronted {
    pub agent: MemberId,
    pub host: Arc<HostAdvert>,
}

#[derive(Debug, Default)]
pub struct Fleet {
    members: BTreeMap<MemberId, (Uid, Member)>,
    adverts: BTreeMap<Uid, Advert>,
    hosts: BTreeMap<Name, Fronted>,
    departed: BTreeMap<MemberId, (Uid, Departure)>,
    cordons: BTreeMap<Name, Cordon>,
}

impl Fleet {
    pub(super) fn put_member(&mut self, uid: Uid, member: Member) {
        let id = MemberId::of_key(&member.key);
        if !self.has_departed(id) && self.members.get(&id).is_none_or(|(known, _)| uid <= *known) {
            self.members.insert(id, (uid, member));
        }
        self.settle_hosts();
    }

    pub(super) fn put_advert(&mut self, uid: Uid, advert: Advert) {
        self.adverts.insert(uid, advert);
        self.settle_hosts();
    }

    pub(super) fn put_departure(&mut self, uid: Uid, departure: Departure) {
        let id = MemberId::of_key(&departure.key);
        if !self.is_forgotten(id) {
            self.departed.insert(id, (uid, departure));
        }
        self.members.remove(&id);
        self.settle_hosts();
    }

    pub(super) fn put_cordon(&mut self, cordon: Cordon) {
        self.cordons.insert(cordon.host.clone(), cordon);
        self.settle_hosts();
    }

    /// Returns whether the uid was a member's.
    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        let before = self.members.len();
        self.members.retain(|_, (known, _)| *known != uid);
        self.adverts.remove(&uid);
        self.settle_hosts();
        self.members.len() < before
    }

    /// Where two agents claim one name, a machine beats a remote, and then the earlier wins.
    fn settle_hosts(&mut self) {
        let mut claims = Vec::new();
        for (agent, (uid, _)) in &self.members {
            let hosts = self.adverts.get(uid).into_iter().flat_map(|advert| &advert.hosts);
            claims.extend(hosts.map(|host| Fronted { agent: *agent, host: host.clone() }));
        }
        claims.sort_by_key(|claim| (claim.host.remote, claim.host.since, claim.agent));
        self.hosts.clear();
        for mut claim in claims {
            // An offer's deadline comes whatever an operator says.
            if let Some(closure) = self.service(&claim.host.name).closure()
                && !claim.host.is_draining()
            {
                Arc::make_mut(&mut claim.host).closure = Some(closure);
            }
            self.hosts.entry(claim.host.name.clone()).or_insert(claim);
        }
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (MemberId, &Member)> {
        self.members.iter().map(|(id, (_, member))| (*id, member))
    }

    pub fn member(&self, id: MemberId) -> Option<(Uid, &Member)> {
        self.members.get(&id).map(|(uid, member)| (*uid, member))
    }

    /// Those that were members.
    pub fn departures(&self) -> impl Iterator<Item = (MemberId, &Departure)> {
        self.departed.iter().map(|(id, (_, departure))| (*id, departure))
    }

    pub fn departure(&self, id: MemberId) -> Option<(Uid, &Departure)> {
        self.departed.get(&id).map(|(uid, departure)| (*uid, departure))
    }

    pub fn has_departed(&self, id: MemberId) -> bool {
        self.departed.contains_key(&id)
    }

    pub fn is_forgotten(&self, id: MemberId) -> bool {
        self.departure(id).is_some_and(|(_, departure)| departure.forgotten)
    }

    /// The name of a member, or of one that was.
    pub fn name_of(&self, id: MemberId) -> Option<&Name> {
        let departed = || Some(&self.departure(id)?.1.name);
        self.member(id).map(|(_, member)| &member.name).or_else(departed)
    }

    pub fn advert(&self, id: MemberId) -> Option<&Advert> {
        self.adverts.get(&self.members.get(&id)?.0)
    }

    /// Whether a member can be dialled. Only those keep names, and count toward half.
    pub fn listens(&self, id: MemberId) -> bool {
        self.advert(id).is_some_and(|advert| advert.address.is_some())
    }

    pub fn listeners(&self) -> impl Iterator<Item = MemberId> {
        self.members.keys().copied().filter(|id| self.listens(*id))
    }

    pub fn cordon(&self, host: &Name) -> Option<&Cordon> {
        self.cordons.get(host)
    }

    pub fn service(&self, host: &Name) -> Service {
        self.cordon(host).map(|cordon| cordon.service).unwrap_or_default()
    }

    /// As their agents advertise them, with any cordon as their closure.
    pub fn hosts(&self) -> &BTreeMap<Name, Fronted> {
        &self.hosts
    }

    /// The member that has this name for itself or for a remote.
    pub fn owner_of(&self, name: &Name) -> Option<(MemberId, &Member)> {
        let fronting = || {
            let agent = self.hosts.get(name)?.agent;
            Some((agent, self.member(agent)?.1))
        };
        self.members().find(|(_, member)| member.name == *name).or_else(fronting)
    }
}
