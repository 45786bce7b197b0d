//! The objects of one kind. Conflicts of names are worked out on read, as those of VMs are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{Name, Timestamp, Uid};

use super::Index;
use crate::kinds::{Declared, ObjectDeletion};
use crate::{Body, Record};

/// The index of all objects of one kind, such as pools.
#[derive(Debug)]
pub struct ObjectIndex<S> {
    declared: BTreeMap<Uid, Declared<S>>,
    deleted_at: BTreeMap<Uid, Timestamp>,
    names: BTreeSet<(Name, Uid)>,
    provisional: BTreeSet<Uid>,
    /// The names of the objects that a later release wrote, and that this release cannot read.
    unread: BTreeMap<Uid, String>,
}

/// A kind of object that has an [`ObjectIndex`] of its own.
pub trait Indexed: Spec {
    fn objects(index: &Index) -> &ObjectIndex<Self>;
}

impl Indexed for PoolSpec {
    fn objects(index: &Index) -> &ObjectIndex<Self> {
        &index.pools
    }
}

impl Indexed for TaskSpec {
    fn objects(index: &Index) -> &ObjectIndex<Self> {
        &index.tasks
    }
}

impl Indexed for ImageSpec {
    fn objects(index: &Index) -> &ObjectIndex<Self> {
        &index.images
    }
}

impl<S> Default for ObjectIndex<S> {
    fn default() -> Self {
        let (declared, deleted_at, names, provisional, unread) = Default::default();
        Self { declared, deleted_at, names, provisional, unread }
    }
}

impl<S: Spec> ObjectIndex<S> {
    /// Indexes the record if it belongs to this kind of object, and returns whether it does.
    pub(super) fn put(&mut self, record: &Record) -> bool {
        let uid = record.uid;
        if record.kind == ObjectDeletion::KIND && record.part == S::KIND {
            self.deleted_at.extend(record.read().map(|ObjectDeletion { at, .. }| (uid, at)));
        } else if record.kind == S::KIND {
            // Drop the old spec first. If the new one is unreadable, acting on the old one would
            // undo the work of the later release that wrote it.
            self.forget(uid);
            if let Some(declared) = record.read::<Declared<S>>() {
                self.names.insert((declared.spec.name(), uid));
                self.declared.insert(uid, declared);
                self.provisional.extend(record.is_provisional().then_some(uid));
            } else {
                self.unread.insert(uid, record.name.clone().unwrap_or_default());
            }
        } else {
            return false;
        }
        true
    }

    fn forget(&mut self, uid: Uid) -> bool {
        self.provisional.remove(&uid);
        let old = self.declared.remove(&uid);
        old.is_some_and(|old| self.names.remove(&(old.spec.name(), uid)))
            | self.unread.remove(&uid).is_some()
    }

    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        self.forget(uid) | self.deleted_at.remove(&uid).is_some()
    }

    pub fn get(&self, uid: Uid) -> Option<&Declared<S>> {
        self.declared.get(&uid)
    }

    /// Whether the object exists, but this release cannot read it.
    pub fn is_unread(&self, uid: Uid) -> bool {
        self.unread.contains_key(&uid)
    }

    /// Whether a live object that this release cannot read has the name.
    pub fn has_unread(&self, name: &str) -> bool {
        self.unread.iter().any(|(uid, given)| given == name && !self.deleted_at.contains_key(uid))
    }

    pub fn deleted_at(&self, uid: Uid) -> Option<Timestamp> {
        self.deleted_at.get(&uid).copied()
    }

    pub fn uids(&self) -> impl Iterator<Item = Uid> {
        self.declared.keys().copied()
    }

    /// What a name means: the oldest live object, else the newest that is being deleted, else the
    /// one that has it as its alias.
    pub fn named(&self, name: &Name) -> Option<(Uid, &Declared<S>)> {
        let bearers = self.names.range((name.clone(), Uid::MIN)..=(name.clone(), Uid::MAX));
        let first = bearers.map(|(_, uid)| *uid).min_by_key(|uid| {
            let (is_deleted, at) =
                (self.deleted_at.contains_key(uid), self.declared[uid].created_at);
            (
                is_deleted,
                self.provisional.contains(uid),
                if is_deleted { -at.0 } else { at.0 },
                *uid,
            )
        });
        let aliased = || {
            name.stem_of_alias()?;
            self.names.iter().find(|(given, uid)| given.alias(*uid) == *name).map(|(_, uid)| *uid)
        };
        first.or_else(aliased).map(|uid| (uid, &self.declared[&uid]))
    }

    pub fn live_named(&self, name: &Name) -> Option<(Uid, &Declared<S>)> {
        self.named(name).filter(|(uid, _)| !self.deleted_at.contains_key(uid))
    }

    /// What an object is called while another has its name.
    pub fn alias_of(&self, uid: Uid) -> Option<Name> {
        let name = self.get(uid)?.spec.name();
        (self.named(&name)?.0 != uid).then(|| name.alias(uid))
    }

    /// Whether this object is provisional, and another try of the same create has its name. If
    /// `will_be_settled` says that the object is yet to be confirmed or removed, and it is not
    /// being deleted, then any other live object with the name counts.
    pub fn is_spare(&self, uid: Uid, will_be_settled: bool) -> bool {
        let Some(own) = self.get(uid).filter(|_| self.provisional.contains(&uid)) else {
            return false;
        };
        let bearer = self.live_named(&own.spec.name()).filter(|(other, _)| *other != uid);
        bearer.is_some_and(|(_, bearer)| {
            (will_be_settled && self.deleted_at(uid).is_none())
                || (own.request.is_some() && bearer.request == own.request)
        })
    }

    /// Lists the objects in order of name, from just after a cursor.
    pub fn after(&self, cursor: Option<(Name, Uid)>) -> impl Iterator<Item = &(Name, Uid)> {
        self.names.range((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }
}
