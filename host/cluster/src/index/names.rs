//! Which VM a name means. Conflicts are worked out here, on read, so all agents agree on them.

use std::ops::Bound;

use shoal_model::{Digest, Name, Uid};

use super::{Index, VmEntry};

const SUFFIX: &str = ".conflict-";
const SUFFIX_DIGITS: usize = 8;
/// What is left of a name's length beside the suffix.
const STEM_BYTES: usize = Name::MAX_BYTES - SUFFIX.len() - SUFFIX_DIGITS;

fn alias(name: &Name, uid: Uid) -> Name {
    let (stem, digest) = (&name[..name.len().min(STEM_BYTES)], Digest::of(uid.to_bytes()).hex());
    format!("{stem}{SUFFIX}{}", &digest[..SUFFIX_DIGITS]).parse().expect("it is within the rules")
}

/// The name that was given, if this one has the form of an alias. No VM may be created under such.
pub fn stem_of_alias(name: &Name) -> Option<Name> {
    let (stem, digits) = name.rsplit_once(SUFFIX)?;
    let is_alias = digits.len() == SUFFIX_DIGITS && digits.bytes().all(|c| c.is_ascii_hexdigit());
    stem.parse().ok().filter(|_| is_alias)
}

impl Index {
    /// The VM that a name means: the oldest live one, else the newest that is being deleted, else
    /// the one that had it as its alias in a conflict.
    pub fn vm_named(&self, name: &Name) -> Option<(Uid, &VmEntry)> {
        let bearers = self.names.range((name.clone(), Uid::MIN)..=(name.clone(), Uid::MAX));
        let entries = bearers.filter_map(|(_, uid)| Some((*uid, self.vms.get(uid)?)));
        let first = entries.min_by_key(|(uid, entry)| {
            let created_at = entry.head.as_ref().map_or(0, |head| head.created_at.0);
            let age = if entry.is_live() { created_at } else { -created_at };
            (entry.is_withdrawn(), entry.deleting, age, *uid)
        });
        first.or_else(|| self.vm_aliased(name))
    }

    fn vm_aliased(&self, name: &Name) -> Option<(Uid, &VmEntry)> {
        let stem = stem_of_alias(name)?;
        let is_cut = stem.len() == STEM_BYTES;
        let (_, uid) = self
            .names
            .range((stem.clone(), Uid::MIN)..)
            .take_while(|(other, _)| *other == stem || (is_cut && other.starts_with(&*stem)))
            .find(|(other, uid)| alias(other, *uid) == *name)?;
        Some((*uid, self.vms.get(uid)?))
    }

    /// What a live VM is called while an older one has its name.
    pub fn alias_of(&self, uid: Uid) -> Option<Name> {
        let name = &self.vms.get(&uid).filter(|entry| entry.is_live())?.head.as_ref()?.name;
        (self.vm_named(name)?.0 != uid).then(|| alias(name, uid))
    }

    /// VMs in order of the names that they were given, from just after a cursor.
    pub fn vms_after(&self, cursor: Option<(Name, Uid)>) -> impl Iterator<Item = &(Name, Uid)> {
        self.names.range((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }
}
