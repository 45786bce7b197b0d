//! The members, and the hosts that each fronts.

use std::collections::BTreeMap;
use std::sync::Arc;

use shoal_model::{HostAdvert, MemberId, Name, Uid};

use crate::kinds::{Advert, Member};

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
}

impl Fleet {
    pub(super) fn put_member(&mut self, uid: Uid, member: Member) {
        let id = MemberId::of_key(&member.key);
        if self.members.get(&id).is_none_or(|(known, _)| uid <= *known) {
            self.members.insert(id, (uid, member));
        }
        self.settle_hosts();
    }

    pub(super) fn put_advert(&mut self, uid: Uid, advert: Advert) {
        self.adverts.insert(uid, advert);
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
        for claim in claims {
            self.hosts.entry(claim.host.name.clone()).or_insert(claim);
        }
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = (MemberId, &Member)> {
        self.members.iter().map(|(id, (_, member))| (*id, member))
    }

    pub fn member(&self, id: MemberId) -> Option<(Uid, &Member)> {
        self.members.get(&id).map(|(uid, member)| (*uid, member))
    }

    pub fn advert(&self, id: MemberId) -> Option<&Advert> {
        self.adverts.get(&self.members.get(&id)?.0)
    }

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
