//! Creates, edits and deletes pools, tasks, images and offers.

mod images;
mod offers;
mod owners;
mod scale;

use std::future::Future;
use std::sync::Arc;

use shoal_cluster::kinds::{Declared, ObjectDeletion};
use shoal_cluster::{Attempt, AttemptState, CreateKey, Index, Marks, Record, Write};
use shoal_model::document::Invalid;
use shoal_model::image::ImageSpec;
use shoal_model::loss::{Loss, sort_by_name};
use shoal_model::object::Spec;
use shoal_model::{Digest, Name, Subject, Uid};

use super::edit::{Edit, Editor, IfMatch};
use super::gate::Gate;
use super::secrets::keep_secrets;
use super::vms::VmAdmission;
use super::{Delete, Outcome, Stored};
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::queries::{HasStatus, ObjectQueries, Shown, no_object};
use crate::replication::{NameRegistry, Replicator};
use crate::rpc::Peers;
use crate::runtime::Runtime;
use crate::scheduler::Scheduler;
use crate::services::Services;

/// What differs between the kinds of object, in how they are written.
pub trait Kind: HasStatus {
    /// A deleted object of this kind stays, as deleting, until its controller writes its mark.
    const LINGERS: bool;

    /// Fills in what a user may leave out of a spec.
    fn complete(&mut self, _objects: &ObjectAdmission) {}

    /// Refuses what cannot work in this cluster. Returns the catalogue's entries for the images
    /// that the spec names. `old` is the object that the spec is to update.
    fn validate(
        objects: &ObjectAdmission,
        actor: &Actor,
        spec: &Arc<Self>,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> impl Future<Output = Result<Vec<ImageSpec>>> + Send;

    /// The VMs that deleting the object destroys.
    fn losses_if_deleted(&self, index: &Index, uid: Uid) -> Vec<Loss> {
        let reason = format!("its {} is deleted", Self::KIND);
        let replicas = index.replicas(uid).filter(|(_, vm)| vm.is_live() || vm.may_finish);
        replicas.flat_map(|(replica, _)| index.losses_of(replica, &reason, false)).collect()
    }

    /// Where the status lists the VMs that will be destroyed.
    fn destroys(status: &mut Self::Status) -> &mut Vec<Loss>;
}

/// How to create or apply an object.
#[derive(Clone, Debug, Default)]
pub struct Declare {
    /// Say what would happen, and change nothing.
    pub dry_run: bool,
    /// Fail with a conflict if a live object has the name.
    pub must_be_new: bool,
    /// The digest of the idempotency key. A repeat with the same value finds the first try's
    /// object.
    pub request: Option<Digest>,
    /// In a dry run, entries that count as being in the catalogue.
    pub assumed: Vec<ImageSpec>,
    /// Change only an object that exists and meets this.
    pub if_match: Option<IfMatch>,
    /// The pools whose `replicas` the spec leaves out. One that exists keeps its count.
    pub uncounted: Vec<Name>,
}

type Applied<S> = (Stored<Shown<S>>, Outcome);

pub struct ObjectAdmission {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    names: Arc<NameRegistry>,
    scheduler: Arc<Scheduler>,
    gate: Arc<Gate>,
    editor: Arc<Editor>,
    queries: Arc<ObjectQueries>,
    vms: Arc<VmAdmission>,
}

impl ObjectAdmission {
    pub(super) fn new(
        services: &Services,
        gate: &Arc<Gate>,
        editor: &Arc<Editor>,
        queries: &Arc<ObjectQueries>,
        vms: &Arc<VmAdmission>,
    ) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            names: services.names.clone(),
            scheduler: services.scheduler.clone(),
            gate: gate.clone(),
            editor: editor.clone(),
            queries: queries.clone(),
            vms: vms.clone(),
        })
    }

    /// Creates the object, or updates the one that has its name.
    pub async fn apply<S: Kind>(
        self: &Arc<Self>,
        actor: Actor,
        spec: S,
        how: Declare,
    ) -> Result<Applied<S>> {
        let this = self.clone();
        let change = async move {
            // If another object takes the name first, a second try finds that one.
            for _ in 0..2 {
                if let Some(done) = this.try_apply(&actor, spec.clone(), &how).await? {
                    return Ok(done);
                }
            }
            let cause = "was created through another agent at the same moment; try again";
            Err(NodeError::Conflict(format!("the {} {} {cause}", S::KIND, spec.name())))
        };
        self.gate.run(change).await
    }

    /// Changes a part of a live object's spec, and writes no other field.
    pub async fn patch<S: Kind>(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        patch: impl FnOnce(&mut S) -> Result<()> + Send + 'static,
        how: Declare,
    ) -> Result<Applied<S>> {
        let this = self.clone();
        let change = async move {
            let (uid, old) =
                this.queries.find_live::<S>(&name).await?.ok_or_else(|| no_object::<S>(&name))?;
            IfMatch::check(how.if_match, S::KIND, &name, Some(old.generation))?;
            let mut spec = S::clone(&old.spec);
            patch(&mut spec)?;
            this.update(&actor, uid, old, spec, &how).await
        };
        self.gate.run(change).await
    }

    /// Deletes an object, and frees its name at once.
    pub async fn delete<S: Kind>(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        how: Delete,
    ) -> Result<Stored<Shown<S>>> {
        let (this, Delete { force, dry_run, if_match, .. }) = (self.clone(), how);
        let change = async move {
            let (uid, declared) =
                this.queries.find::<S>(&name).await?.ok_or_else(|| no_object::<S>(&name))?;
            how.check_uid(&name, uid)?;
            let (given, at) = (declared.spec.name(), this.rt.now());
            let (was_live, replicas, mut losses) = {
                let index = this.ledger.index();
                let replicas = Vec::from_iter(index.replicas(uid).map(|(uid, _)| uid));
                let was_live = S::objects(&index).deleted_at(uid).is_none();
                (was_live, replicas, declared.spec.losses_if_deleted(&index, uid))
            };
            sort_by_name(&mut losses);
            let reply = async |copies| {
                let mut value = this.queries.render(uid, &declared).await?;
                *S::destroys(&mut value.status) = losses;
                Ok(Stored { value, copies })
            };
            if dry_run {
                IfMatch::check(if_match, S::KIND, &given, Some(declared.generation))?;
                return reply(0).await;
            }
            let mut write = if force || !S::LINGERS {
                Write::of(replicas.into_iter().chain([uid]).map(Marks::of))
            } else {
                let stored = this.editor.read_record(S::KIND, &given, uid, None).await?;
                let retirement = Record::new(uid, &ObjectDeletion { of: S::KIND.into(), at });
                Write::of(stored.iter().map(Record::confirmed).chain([retirement]))
            };
            let event =
                || this.rt.event(Subject::of(S::KIND, &given, uid), "deleted", "deleted".into());
            write.events.extend(was_live.then(|| event().by(actor.account())));
            this.editor.check_unchanged(S::KIND, &given, uid, if_match, &write).await?;
            let copies = this.replicator.replicate(&given, write).await?;
            this.push_if_catalogue::<S>(uid).await?;
            reply(copies).await
        };
        self.gate.run(change).await
    }

    /// Makes one try at creating or updating the object. None if another object took the name
    /// first.
    async fn try_apply<S: Kind>(
        &self,
        actor: &Actor,
        mut spec: S,
        how: &Declare,
    ) -> Result<Option<Applied<S>>> {
        spec.complete(self);
        let name = spec.name();
        let found = self.queries.find_live::<S>(&name).await?;
        if let Some(request) = how.request.filter(|_| how.if_match.is_none()) {
            let key = CreateKey::new(S::KIND, &name, request);
            let earlier = match found {
                Some(_) => self.replicator.known_attempt(&key).await?,
                None => self.replicator.find_attempt(&key).await?,
            };
            if let Some(earlier) = earlier {
                return Ok(Some((self.repeat_create(spec, earlier, how).await?, Outcome::Created)));
            }
        }
        let generation = found.as_ref().map(|(_, old)| old.generation);
        IfMatch::check(how.if_match, S::KIND, &name, generation)?;
        let Some((uid, old)) = found else {
            return Ok(self
                .create(actor, spec, how)
                .await?
                .map(|stored| (stored, Outcome::Created)));
        };
        if how.must_be_new {
            let cause = "exists; delete it, or choose another name";
            return Err(NodeError::Conflict(format!("the {} {name} {cause}", S::KIND)));
        }
        // The user may have named the object by its alias.
        spec.rename(old.spec.name());
        spec.keep_counts(&old.spec, &how.uncounted)?;
        keep_secrets(&self.ledger.index(), actor, &mut spec, Some(&old.spec), how.dry_run)?;
        self.update(actor, uid, old, spec, how).await.map(Some)
    }

    /// Creates the object. None if another object took the name first.
    async fn create<S: Kind>(
        &self,
        actor: &Actor,
        mut spec: S,
        how: &Declare,
    ) -> Result<Option<Stored<Shown<S>>>> {
        let name = spec.name();
        if name.stem_of_alias().is_some() {
            let cause = "has the suffix that marks a name conflict; choose another name";
            return Err(Invalid::at(["name"], cause).into());
        }
        keep_secrets(&self.ledger.index(), actor, &mut spec, None, how.dry_run)?;
        let (spec, at) = (Arc::new(spec), self.rt.now());
        let images = S::validate(self, actor, &spec, None, &how.assumed).await?;
        let (writer, request) = (self.rt.me, how.request);
        let declared =
            Declared { spec, generation: 1, writer, created_at: at, at, images, request };
        if how.dry_run {
            let value = self.queries.render(self.rt.scratch_uid(), &declared).await?;
            return Ok(Some(Stored { value, copies: 0 }));
        }
        self.ledger.check_disk().await?;
        let uid = self.rt.new_uid();
        let Ok(copies) = self.names.register(vec![Record::new(uid, &declared)]).await? else {
            return Ok(None);
        };
        tracing::debug!(%uid, copies, "created the {} {name}", S::KIND);
        let event = self.rt.event(Subject::of(S::KIND, &name, uid), "created", "created".into());
        self.replicator.publish_event(event.by(actor.account())).await;
        self.push_if_catalogue::<S>(uid).await?;
        Ok(Some(Stored { value: self.queries.render(uid, &declared).await?, copies }))
    }

    /// Shows what an earlier try made, as it is now. It undoes no later change, nor a delete.
    async fn repeat_create<S: Kind>(
        &self,
        spec: S,
        Attempt { uid, created_at, state }: Attempt,
        how: &Declare,
    ) -> Result<Stored<Shown<S>>> {
        let copies = match state {
            _ if how.dry_run => 0,
            AttemptState::Gone => self.replicator.acknowledge(&spec.name(), uid).await?,
            _ => self.store_again::<S>(&spec.name(), uid).await?,
        };
        let declared = S::objects(&self.ledger.index()).get(uid).cloned();
        let declared = declared.unwrap_or_else(|| {
            let (spec, writer, at, images) = (Arc::new(spec), self.rt.me, created_at, Vec::new());
            Declared { spec, generation: 1, writer, created_at, at, images, request: None }
        });
        Ok(Stored { value: self.queries.render(uid, &declared).await?, copies })
    }

    async fn update<S: Kind>(
        &self,
        actor: &Actor,
        uid: Uid,
        old: Declared<S>,
        spec: S,
        how: &Declare,
    ) -> Result<Applied<S>> {
        let name = old.spec.name();
        if *old.spec == spec {
            let copies = if how.dry_run { 0 } else { self.store_again::<S>(&name, uid).await? };
            let value = self.queries.render(uid, &old).await?;
            return Ok((Stored { value, copies }, Outcome::Unchanged));
        }
        let (spec, generation) = (Arc::new(spec), old.generation + 1);
        let images = S::validate(self, actor, &spec, Some(uid), &how.assumed).await?;
        let (writer, at) = (self.rt.me, self.rt.now());
        let mut new = Declared { spec, generation, writer, at, images, ..old.clone() };
        // The status names the VMs that the edit destroys. After the write they may be gone
        // already.
        let (status, mut copies) = (S::status(&self.queries, uid, &new).await?, 0);
        if !how.dry_run {
            let edit = Edit { uid, name: &name, old: &old, new: &new, if_match: how.if_match };
            let with_event = |generation| {
                let message = format!("updated to generation {generation}");
                let event = self.rt.event(Subject::of(S::KIND, &name, uid), "updated", message);
                Write::default().with_event(event.by(actor.account()))
            };
            (new, copies) = self.editor.store(edit, with_event).await?;
            self.push_if_catalogue::<S>(uid).await?;
        }
        Ok((
            Stored { value: self.queries.with_status(uid, &new, status), copies },
            Outcome::Updated,
        ))
    }

    /// Stores an object's records again for a request that changes nothing, since an earlier try
    /// may have reached only one disk.
    async fn store_again<S: Kind>(&self, name: &Name, uid: Uid) -> Result<usize> {
        let stored = self.editor.read_record(S::KIND, name, uid, None).await?;
        let write =
            Write { unless_withdrawn: Some(uid), ..Write::of(stored.map(|it| it.confirmed())) };
        let copies = self.replicator.replicate(name, write).await?;
        self.push_if_catalogue::<S>(uid).await.map(|()| copies)
    }

    /// Pushes the object to every agent in sight, if it is an entry of the catalogue. A VM's image
    /// is looked up on its placer's disk alone. So every agent in sight must have a change to the
    /// catalogue before the reply.
    async fn push_if_catalogue<S: Kind>(&self, uid: Uid) -> Result<()> {
        if S::KIND == ImageSpec::KIND {
            self.replicator.push_to_everyone(self.ledger.bundle(uid).await?).await;
        }
        Ok(())
    }
}
