//! The part of the ledger that placement needs, in memory.
//!
//! A change reaches the index only once it is on disk, except that a revocation may apply sooner.
//! Each change costs work for its own VM only, so no placement scans the other VMs.

mod entry;
mod fleet;
mod names;
mod objects;
mod offers;
mod plugins;
mod recent;
mod shared;
mod tokens;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::thread;

use foldhash::fast::FixedState;
use shoal_model::image::ImageSpec;
use shoal_model::policy::{LabelList, Load};
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::{ClusterSettings, MemberId, Name, Resources, Uid};

use crate::kinds::{
    AccountDeletion, Advert, Claim, ControllerNote, Cordon, Deletion, Departure, Member, Setting,
    Token,
};
use crate::{Body, Change, Database, Record, StoreError};
pub use entry::{ClaimHead, PlacementState, VmCopy, VmEntry, VmHead};
pub use fleet::{AdvertisedHost, Fleet};
pub use objects::{Indexed, ObjectIndex};
use offers::Offers;
pub use plugins::Plugins;
use recent::RecordCache;
use shared::Interner;
use tokens::Tokens;

const LOADED_AT_ONCE: usize = 256;

/// What a change concerns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affected {
    Vm(VmChange),
    /// A pool or a task.
    Owner(Uid),
    Catalogue,
    Offer,
    Fleet,
    Cordon,
    /// A member has left, or the settings have changed.
    Cluster,
    /// The policy, its shadow or a pushed plugin.
    Plugins,
    Revocation,
    Nothing,
}

/// What a change to one VM's records means for those who watch the index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmChange {
    pub uid: Uid,
    /// The hosts on which the VM has freed room.
    pub freed: Vec<Name>,
    /// The VM has come to a host.
    pub arrived: bool,
    /// The VM is assigned to a host that has yet to answer.
    pub is_assigned: bool,
    /// The VM's spec asks for another size than before.
    pub resized: bool,
    /// If the change is a claim, the agent that wrote it.
    pub claim_by: Option<MemberId>,
    /// The VM's pool or task.
    pub owner: Option<Uid>,
}

/// The summary of the ledger that an agent keeps in memory.
#[derive(Debug, Default)]
pub struct Index {
    pub fleet: Fleet,
    /// Each VM's entry. It is boxed, since uids come in order and so leave the tree's nodes half
    /// empty.
    vms: BTreeMap<Uid, Box<VmEntry>>,
    names: BTreeSet<(Name, Uid)>,
    /// Each host's load. The hasher is fast because a placement looks up every host, and a fixed
    /// seed is safe because only members choose the names.
    loads: HashMap<Name, Load, FixedState>,
    pub tokens: Tokens,
    pub plugins: Plugins,
    pub pools: ObjectIndex<PoolSpec>,
    pub tasks: ObjectIndex<TaskSpec>,
    pub images: ObjectIndex<ImageSpec>,
    pub offers: Offers,
    notes: BTreeMap<Uid, ControllerNote>,
    /// An (owner uid, replica uid) pair for each replica of a pool or task.
    members: BTreeSet<(Uid, Uid)>,
    pub settings: ClusterSettings,
    /// Creates that are under way, or whose agent crashed.
    provisional: BTreeMap<Uid, Record>,
    shared: Interner,
    recent: RecordCache,
}

impl Index {
    /// Builds the index from the database. A second thread does the reading, about half of the
    /// work.
    pub fn read(database: &mut Database) -> Result<Self, StoreError> {
        let (batches, read) = mpsc::sync_channel(4);
        let mut index = Self::default();
        thread::scope(|scope| {
            let reader = scope.spawn(move || {
                let mut batch = Vec::new();
                let outcome = database.each_record(|record| {
                    batch.push(record);
                    if batch.len() == LOADED_AT_ONCE {
                        batches.send(std::mem::take(&mut batch)).ok();
                    }
                });
                batches.send(batch).ok();
                outcome
            });
            read.into_iter().flatten().for_each(|record| _ = index.put(&record));
            reader.join().unwrap_or_else(|panic| resume_unwind(panic))
        })?;
        index.recent = RecordCache::default();
        Ok(index)
    }

    pub fn apply(&mut self, change: &Change) -> Affected {
        if let Change::Purged(uid) = change {
            self.provisional.remove(uid);
        }
        match change {
            Change::Put(record) => self.put(record).unwrap_or(Affected::Nothing),
            Change::Purged(uid) if self.vms.contains_key(uid) => self.purge_vm(*uid),
            Change::Purged(uid) if self.plugins.remove(*uid) => Affected::Plugins,
            Change::Purged(uid) if self.offers.remove(*uid) => Affected::Offer,
            Change::Purged(uid) if self.images.remove(*uid) => Affected::Catalogue,
            Change::Purged(uid) if self.purge_owner(*uid) => Affected::Owner(*uid),
            Change::Purged(uid) if self.tokens.remove(*uid) => Affected::Revocation,
            Change::Purged(uid) if self.fleet.remove(*uid) => Affected::Fleet,
            Change::Purged(_) => Affected::Nothing,
        }
    }

    fn put(&mut self, record: &Record) -> Option<Affected> {
        if record.is_provisional() {
            self.provisional.insert(record.uid, record.clone());
        } else if record.name.is_some() {
            self.provisional.remove(&record.uid);
        }
        match &*record.kind {
            Member::KIND => self.fleet.put_member(record.uid, record.read()?),
            Advert::KIND => self.fleet.put_advert(record.uid, record.read()?),
            Token::KIND => {
                self.tokens.put(record.uid, record.read()?);
                return self
                    .tokens
                    .leftovers()
                    .contains(&record.uid)
                    .then_some(Affected::Revocation);
            }
            AccountDeletion::KIND => {
                self.tokens.put_deletion(record.read()?);
                return Some(Affected::Revocation);
            }
            Setting::KIND => {
                let Setting { key, value, .. } = record.read()?;
                // A later release may have more keys.
                self.settings.set(&key, &value).ok()?;
                return Some(Affected::Cluster);
            }
            Departure::KIND => {
                self.put_departure(record.uid, record.read()?);
                return Some(Affected::Cluster);
            }
            Cordon::KIND => {
                self.fleet.put_cordon(record.read()?);
                return Some(Affected::Cordon);
            }
            ControllerNote::KIND => {
                self.notes.insert(record.uid, record.read()?);
                return Some(Affected::Owner(record.uid));
            }
            _ if self.pools.put(record) || self.tasks.put(record) => {
                return Some(Affected::Owner(record.uid));
            }
            _ if self.offers.put(record) => return Some(Affected::Offer),
            _ if self.images.put(record) => return Some(Affected::Catalogue),
            // This deletes a kind of object that only a later release knows.
            Deletion::KIND if !record.part.is_empty() => return None,
            kind if Plugins::KINDS.contains(&kind) => return self.plugins.put(record),
            kind if VmEntry::KINDS.contains(&kind) => return Some(self.put_vm(record)),
            _ => return None,
        }
        Some(Affected::Fleet)
    }

    /// Records a departure and recounts the hosts' loads. The departed member's claims stop
    /// counting, since a new member may reuse its hosts' names.
    fn put_departure(&mut self, uid: Uid, departure: Departure) {
        let vms = std::mem::take(&mut self.vms);
        vms.values().for_each(|entry| drop(self.count(entry, Load::remove)));
        self.fleet.put_departure(uid, departure);
        vms.values().for_each(|entry| drop(self.count(entry, Load::add)));
        self.vms = vms;
    }

    fn put_vm(&mut self, record: &Record) -> Affected {
        let uid = record.uid;
        let known = self.vms.remove(&uid);
        self.recent.put(record, known.is_none());
        let mut entry = known.unwrap_or_default();
        let before = self.count(&entry, Load::remove);
        let sizing = |entry: &VmEntry| entry.head.as_ref().map(|head| head.sizing);
        let asked = sizing(&entry);
        entry.absorb(record);
        let resized = asked.is_some() && asked != sizing(&entry);
        self.shared.deduplicate(&mut entry);
        let after = self.count(&entry, Load::add);
        if let Some(head) = &entry.head {
            self.names.insert((head.name.clone(), uid));
        }
        let owner = entry.owner().map(|owner| owner.uid);
        self.members.extend(owner.map(|owner| (owner, uid)));
        self.offers.note_vm(uid, &entry);
        let is_assigned = matches!(entry.placement_state(), PlacementState::Unanswered(_));
        self.vms.insert(uid, entry);
        let arrived = after.iter().any(|(host, _)| before.iter().all(|(other, _)| other != host));
        let is_freed = |(host, size): &(Name, Resources)| {
            !after.iter().any(|(other, now)| other == host && now.covers(size))
        };
        let freed = before.into_iter().filter(is_freed).map(|(host, _)| host).collect();
        let author = record.part.split_once('/').filter(|_| record.kind == Claim::KIND);
        let claim_by = author.and_then(|(agent, _)| agent.parse().ok());
        Affected::Vm(VmChange { uid, freed, arrived, is_assigned, resized, claim_by, owner })
    }

    fn purge_vm(&mut self, uid: Uid) -> Affected {
        let entry = self.vms.remove(&uid).unwrap_or_default();
        self.recent.remove(uid);
        let hosts = Vec::from_iter(self.count(&entry, Load::remove).into_iter().map(|(it, _)| it));
        self.offers.forget_vm(uid, &entry);
        let owner = entry.owner().map(|owner| owner.uid);
        owner.map(|owner| self.members.remove(&(owner, uid)));
        if let Some(head) = entry.head {
            for host in &hosts {
                let load = self.loads.entry(host.clone()).or_default();
                Arc::make_mut(&mut load.tenants).note_departure(&head.labels);
            }
            self.names.remove(&(head.name, uid));
        }
        let (arrived, is_assigned, resized, claim_by) = Default::default();
        Affected::Vm(VmChange { uid, freed: hosts, arrived, is_assigned, resized, claim_by, owner })
    }

    fn purge_owner(&mut self, uid: Uid) -> bool {
        self.notes.remove(&uid).is_some() | self.pools.remove(uid) | self.tasks.remove(uid)
    }

    /// Adds a VM to, or removes it from, the load of each host that it occupies. Returns those
    /// hosts, each with the VM's size there.
    fn count(
        &mut self,
        entry: &VmEntry,
        change: fn(&mut Load, &Resources, &LabelList),
    ) -> Vec<(Name, Resources)> {
        let labels = entry.counted_labels();
        let count = |(host, size): (&Name, &Resources)| {
            change(self.loads.entry(host.clone()).or_default(), size, &labels);
            (host.clone(), size.clone())
        };
        entry.occupies(&self.fleet).map(count).collect()
    }

    pub fn load(&self, host: &Name) -> Load {
        static EMPTY: std::sync::LazyLock<Load> = std::sync::LazyLock::new(Load::default);
        self.loads.get(host).unwrap_or(&EMPTY).clone()
    }

    /// A host's load as it would be once a VM had gone.
    pub fn load_without(&self, host: &Name, uid: Uid) -> Load {
        let mut load = self.load(host);
        if let Some(entry) = self.vm(uid)
            && let Some((_, size)) = entry.occupies(&self.fleet).find(|(at, _)| *at == host)
        {
            load.remove(size, &entry.counted_labels());
        }
        load
    }

    pub fn vm(&self, uid: Uid) -> Option<&VmEntry> {
        self.vms.get(&uid).map(Box::as_ref)
    }

    /// A new VM's records, of the kinds that this release knows.
    pub fn recent_records(&self, uid: Uid) -> Option<Vec<Record>> {
        self.recent.get(uid)
    }

    /// The record of a create that its agent has not confirmed.
    pub fn provisional(&self, uid: Uid) -> Option<&Record> {
        self.provisional.get(&uid)
    }

    pub fn provisional_of(&self, agent: MemberId) -> impl Iterator<Item = Uid> {
        let records = self.provisional.values();
        records.filter(move |record| record.rank[1] == agent.to_u64()).map(|record| record.uid)
    }

    pub fn vm_uids(&self) -> impl Iterator<Item = Uid> {
        self.vms.keys().copied()
    }

    /// The note that the controller of this pool or task last wrote.
    pub fn note(&self, owner: Uid) -> Option<&ControllerNote> {
        self.notes.get(&owner)
    }

    /// The VMs of a pool or a task, whether or not they are being deleted.
    pub fn replicas(&self, owner: Uid) -> impl Iterator<Item = (Uid, &VmEntry)> {
        let members = self.members.range((owner, Uid::MIN)..=(owner, Uid::MAX));
        members.filter_map(|(_, uid)| Some((*uid, self.vm(*uid)?)))
    }

    /// The uid of every pool and task, including those known only because a replica refers to them.
    pub fn owners(&self) -> BTreeSet<Uid> {
        let after = |owner| self.members.range((owner, Uid::MAX)..).next().map(|(owner, _)| *owner);
        let named = std::iter::successors(after(Uid::MIN), |owner| after(*owner));
        named.chain(self.pools.uids()).chain(self.tasks.uids()).collect()
    }
}
