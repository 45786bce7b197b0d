//! A read-only look at the cluster: the ledger's index, and who is in sight.

use parking_lot::{RecursiveRwLockReadGuard, RwLockReadGuard};
use shoal_cluster::Index;
use shoal_membership::Membership;
use shoal_model::{MemberId, Name};

use crate::runtime::instant;

/// A read-only view of the ledger's index and of who is in sight. The view holds read locks, so
/// drop it before anything that commits, calls a peer or awaits.
pub(crate) struct ClusterView<'a> {
    pub(crate) me: MemberId,
    pub(crate) index: RecursiveRwLockReadGuard<'a, Index>,
    pub(crate) membership: RwLockReadGuard<'a, Membership>,
}

impl ClusterView<'_> {
    pub(crate) fn sees(&self, member: MemberId) -> bool {
        self.membership.sees(member)
    }

    /// See [`Membership::is_gone`].
    pub(crate) fn is_gone(&self, member: MemberId) -> bool {
        self.membership.is_gone(&self.index.fleet, member)
    }

    /// See [`Membership::is_caught_up`].
    pub(crate) fn is_caught_up(&self) -> bool {
        self.membership.is_caught_up(instant())
    }

    /// See [`Membership::is_first_keeper`].
    pub(crate) fn is_first_keeper(&self, key: impl AsRef<[u8]>) -> bool {
        self.membership.is_first_keeper(&self.index.fleet, key)
    }

    pub(crate) fn keepers(&self, key: impl AsRef<[u8]>) -> Vec<MemberId> {
        self.membership.keepers(&self.index.fleet, key)
    }

    /// The members in sight, this agent among them.
    pub(crate) fn in_sight(&self) -> Vec<MemberId> {
        self.membership.in_sight(&self.index.fleet)
    }

    pub(crate) fn peers_in_sight(&self) -> Vec<MemberId> {
        self.membership.peers_in_sight(&self.index.fleet)
    }

    pub(crate) fn other_members(&self) -> Vec<MemberId> {
        self.membership.other_members(&self.index.fleet)
    }

    pub(crate) fn other_listeners(&self) -> Vec<MemberId> {
        self.membership.other_listeners(&self.index.fleet)
    }

    /// How many listeners are in sight, and how many there are.
    pub(crate) fn count_listeners(&self) -> (usize, usize) {
        self.membership.count_listeners(&self.index.fleet)
    }

    /// Whether the cluster knows this agent as the one that runs a host.
    pub(crate) fn fronts(&self, host: &Name) -> bool {
        self.index.fleet.hosts().get(host).is_some_and(|advertised| advertised.agent == self.me)
    }

    /// What messages call a member.
    pub(crate) fn name_of(&self, member: MemberId) -> String {
        let fleet = &self.index.fleet;
        match fleet.name_of(member) {
            Some(name) if fleet.has_departed(member) => format!("the former {name}"),
            Some(name) => name.to_string(),
            None => member.to_string(),
        }
    }

    /// The names of all members but these, sorted.
    pub(crate) fn members_except(&self, members: &[MemberId]) -> Vec<Name> {
        let others = self.index.fleet.members().filter(|(id, _)| !members.contains(id));
        let mut names: Vec<_> = others.map(|(_, member)| member.name.clone()).collect();
        names.sort();
        names
    }
}
