//! The members, and the hosts that each fronts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shoal_membership::Roster;
use shoal_model::upkeep::Service;
use shoal_model::{HostAdvert, MemberId, Name, Uid};

use crate::kinds::{Advert, Cordon, Departure, Member};

/// A host's advert, with the agent that fronts the host.
#[derive(Clone, Debug)]
pub struct AdvertisedHost {
    pub agent: MemberId,
    pub host: Arc<HostAdvert>,
}

/// The cluster's present and former members, with their hosts and cordons.
#[derive(Debug, Default)]
pub struct Fleet {
    members: BTreeMap<MemberId, (Uid, Member)>,
    adverts: BTreeMap<Uid, Advert>,
    listeners: BTreeSet<MemberId>,
    /// Every advertised host, keyed by member as well as name, since two members may use one name.
    advertised: BTreeMap<(Name, MemberId), Arc<HostAdvert>>,
    hosts: BTreeMap<Name, AdvertisedHost>,
    departed: BTreeMap<MemberId, (Uid, Departure)>,
    cordons: BTreeMap<Name, Cordon>,
}

impl Fleet {
    pub(super) fn put_member(&mut self, uid: Uid, member: Member) {
        let id = MemberId::of_key(&member.key);
        if !self.has_departed(id) && self.members.get(&id).is_none_or(|(known, _)| uid <= *known) {
            self.change(Some(id), |fleet| _ = fleet.members.insert(id, (uid, member)));
        }
    }

    pub(super) fn put_advert(&mut self, uid: Uid, advert: Advert) {
        self.change(self.member_with(uid), |fleet| _ = fleet.adverts.insert(uid, advert));
    }

    pub(super) fn put_departure(&mut self, uid: Uid, departure: Departure) {
        let id = MemberId::of_key(&departure.key);
        if !self.is_forgotten(id) {
            self.departed.insert(id, (uid, departure));
        }
        self.change(Some(id), |fleet| _ = fleet.members.remove(&id));
    }

    pub(super) fn put_cordon(&mut self, cordon: Cordon) {
        let host = cordon.host.clone();
        self.cordons.insert(host.clone(), cordon);
        self.settle(&host);
    }

    /// Removes the member and the advert with this uid. Returns whether the uid was a member's.
    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        let id = self.member_with(uid);
        self.change(id, |fleet| _ = id.map(|id| fleet.members.remove(&id)));
        self.adverts.remove(&uid);
        id.is_some()
    }

    fn member_with(&self, uid: Uid) -> Option<MemberId> {
        self.members.iter().find(|(_, (known, _))| *known == uid).map(|(id, _)| *id)
    }

    /// Makes a change that may alter one member's hosts, and recomputes only those hosts.
    fn change(&mut self, agent: Option<MemberId>, change: impl FnOnce(&mut Self)) {
        let Some(agent) = agent else { return change(self) };
        let hosts =
            |fleet: &Self| fleet.advert(agent).map(|it| it.hosts.clone()).unwrap_or_default();
        let before = hosts(self);
        change(self);
        let after = hosts(self);
        match self.advert(agent).is_some_and(|advert| advert.address.is_some()) {
            true => self.listeners.insert(agent),
            false => self.listeners.remove(&agent),
        };
        for host in &before {
            self.advertised.remove(&(host.name.clone(), agent));
        }
        self.advertised.extend(after.iter().map(|host| ((host.name.clone(), agent), host.clone())));
        before.iter().chain(&after).for_each(|host| self.settle(&host.name));
    }

    /// Recomputes the entry in `hosts` for one name. If two agents advertise the name, an agent's
    /// own machine beats a remote, and then the older host wins.
    fn settle(&mut self, name: &Name) {
        let bound = |byte| (name.clone(), MemberId([byte; 6]));
        let rivals = self.advertised.range(bound(0)..=bound(u8::MAX));
        let winner = rivals.min_by_key(|((_, agent), host)| (host.remote, host.since, *agent));
        let Some(((_, agent), host)) = winner else { return drop(self.hosts.remove(name)) };
        let mut advertised = AdvertisedHost { agent: *agent, host: host.clone() };
        // A cordon must not replace an advertised drain, since an offer's deadline still applies.
        if let Some(closure) = self.service(name).closure().filter(|_| !host.is_draining()) {
            Arc::make_mut(&mut advertised.host).closure = Some(closure);
        }
        self.hosts.insert(name.clone(), advertised);
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (MemberId, &Member)> {
        self.members.iter().map(|(id, (_, member))| (*id, member))
    }

    pub fn member(&self, id: MemberId) -> Option<(Uid, &Member)> {
        self.members.get(&id).map(|(uid, member)| (*uid, member))
    }

    /// The former members, each with the record of its departure.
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

    /// Whether a member has this id, given in the numeric form that a record's rank uses.
    pub fn has_member_id(&self, id: u64) -> bool {
        self.members().any(|(member, _)| member.to_u64() == id)
    }

    /// The name of a member, or of one that was.
    pub fn name_of(&self, id: MemberId) -> Option<&Name> {
        let departed = || Some(&self.departure(id)?.1.name);
        self.member(id).map(|(_, member)| &member.name).or_else(departed)
    }

    pub fn advert(&self, id: MemberId) -> Option<&Advert> {
        self.adverts.get(&self.members.get(&id)?.0)
    }

    /// Whether a member is a listener. Only listeners are keepers, and only they count toward the
    /// half that an agent must see to be caught up.
    pub fn listens(&self, id: MemberId) -> bool {
        self.listeners.contains(&id)
    }

    pub fn listeners(&self) -> impl Iterator<Item = MemberId> {
        self.listeners.iter().copied()
    }

    pub fn cordon(&self, host: &Name) -> Option<&Cordon> {
        self.cordons.get(host)
    }

    /// Whether an operator has left the host open, cordoned it or set it draining.
    pub fn service(&self, host: &Name) -> Service {
        self.cordon(host).map(|cordon| cordon.service).unwrap_or_default()
    }

    /// The hosts as their agents advertise them, with any cordon applied as the host's `closure`.
    pub fn hosts(&self) -> &BTreeMap<Name, AdvertisedHost> {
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

impl Roster for Fleet {
    fn member_ids(&self) -> impl Iterator<Item = MemberId> {
        self.members.keys().copied()
    }

    fn listeners(&self) -> impl Iterator<Item = MemberId> {
        self.listeners()
    }

    fn listens(&self, member: MemberId) -> bool {
        self.listens(member)
    }

    fn oldest_listener(&self) -> Option<MemberId> {
        self.listeners().min_by_key(|id| self.member(*id).map(|(_, member)| member.joined_at))
    }

    fn replaced(&self) -> impl Iterator<Item = MemberId> {
        self.departures().filter(|(_, left)| !left.forgotten).map(|(id, _)| id)
    }

    fn is_forgotten(&self, member: MemberId) -> bool {
        self.is_forgotten(member)
    }
}
