//! Which VM a name means. Conflicts are worked out here, on read, so all agents agree on them.

use std::collections::BTreeSet;
use std::ops::Bound;

use shoal_model::loss::Loss;
use shoal_model::{Name, Uid};

use super::{Index, VmEntry};

impl Index {
    /// The VM that a name means: the oldest live VM, else the newest that is being deleted, else
    /// the VM that got the name as its alias in a conflict. A confirmed VM beats a provisional one
    /// in the same state.
    pub fn vm_named(&self, name: &Name) -> Option<(Uid, &VmEntry)> {
        let bearers = self.names.range((name.clone(), Uid::MIN)..=(name.clone(), Uid::MAX));
        let entries = bearers.filter_map(|(_, uid)| Some((*uid, self.vm(*uid)?)));
        let first = entries.min_by_key(|(uid, entry)| {
            let created_at = entry.head.as_ref().map_or(0, |head| head.created_at.0);
            let age = if entry.is_live() { created_at } else { -created_at };
            (entry.is_withdrawn(), entry.deleting, self.provisional.contains_key(uid), age, *uid)
        });
        first.or_else(|| self.vm_aliased(name))
    }

    fn vm_aliased(&self, name: &Name) -> Option<(Uid, &VmEntry)> {
        let stem = name.stem_of_alias()?;
        let is_cut = name.len() == Name::MAX_BYTES;
        let (_, uid) = self
            .names
            .range((stem.clone(), Uid::MIN)..)
            .take_while(|(other, _)| *other == stem || (is_cut && other.starts_with(&*stem)))
            .find(|(other, uid)| other.alias(*uid) == *name)?;
        Some((*uid, self.vm(*uid)?))
    }

    /// What a live VM is called while an older one has its name.
    pub fn alias_of(&self, uid: Uid) -> Option<Name> {
        let name = &self.vms.get(&uid).filter(|entry| entry.is_live())?.head.as_ref()?.name;
        (self.vm_named(name)?.0 != uid).then(|| name.alias(uid))
    }

    /// What users call a VM.
    pub fn shown_name(&self, uid: Uid) -> Option<Name> {
        self.alias_of(uid).or_else(|| Some(self.vm(uid)?.head.as_ref()?.name.clone()))
    }

    /// What deleting a VM destroys: a disk on each host that has a copy, so none while it is
    /// queued.
    pub fn losses_of(&self, uid: Uid, reason: &str, busy: bool) -> Vec<Loss> {
        let Some((entry, vm)) = self.vm(uid).zip(self.shown_name(uid)) else { return Vec::new() };
        let copies = entry.copies().filter(|(claim, _)| !self.fleet.is_forgotten(claim.agent));
        let hosts: BTreeSet<_> = copies.map(|(claim, _)| claim.host.clone()).collect();
        let loss = |host| Loss { vm: vm.clone(), host, reason: reason.into(), busy };
        hosts.into_iter().map(loss).collect()
    }

    /// VMs in order of the names that they were given, from just after a cursor.
    pub fn vms_after(&self, cursor: Option<(Name, Uid)>) -> impl Iterator<Item = &(Name, Uid)> {
        self.names.range((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }
}
