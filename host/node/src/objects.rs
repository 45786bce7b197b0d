//! Creating, applying, reading and deleting pools, tasks and images.

use std::sync::Arc;

use serde::Serialize;
use shoal_cluster::kinds::{Declared, Retirement};
use shoal_cluster::{Attempt, AttemptState, CreateKey, Index, Marks, Record, Shelved, Write};
use shoal_model::document::Invalid;
use shoal_model::image::ImageSpec;
use shoal_model::loss::{Loss, sort_by_name};
use shoal_model::object::Object;
use shoal_model::{Digest, Name, Subject, Uid};

use crate::edit::{Edit, IfMatch};
use crate::error::{NodeError, Result};
use crate::view::PAGE_BYTES;
use crate::{Node, Outcome, Stored};

/// What differs between the kinds.
pub trait Kind: Shelved {
    type Status: Serialize + Send;
    /// It stays, as deleting, until whoever tends it has written its mark.
    const LINGERS: bool;

    /// Fills in what a user may leave out of an entry.
    fn complete(&mut self, _node: &Node) {}

    /// Adds what is shown as part of its entry, and was not declared.
    fn present(&mut self, _node: &Node, _uid: Uid) {}

    /// Refuses what cannot work in this cluster. Returns the catalogue's images that it names.
    fn prepare(
        node: &Arc<Node>,
        spec: &Arc<Self>,
        old: Option<Uid>,
        assumed: &[ImageSpec],
    ) -> impl Future<Output = Result<Vec<ImageSpec>>> + Send;

    fn status(
        node: &Node,
        uid: Uid,
        declared: &Declared<Self>,
    ) -> impl Future<Output = Result<Self::Status>> + Send;

    /// What deleting it destroys.
    fn losses_if_deleted(&self, index: &Index, uid: Uid) -> Vec<Loss> {
        let reason = format!("its {} is deleted", Self::KIND);
        let members = index.members(uid).filter(|(_, vm)| vm.is_live() || vm.may_finish);
        members.flat_map(|(member, _)| index.losses_of(member, &reason, false)).collect()
    }

    fn destroys(status: &mut Self::Status) -> &mut Vec<Loss>;
}

/// How to delete a VM or an object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delete {
    /// The cluster forgets it, and any members, without their hosts' word.
    pub force: bool,
    /// Say what would be destroyed, and change nothing.
    pub dry_run: bool,
    pub if_match: Option<IfMatch>,
    /// Delete only this one, and not a later one of its name.
    pub uid: Option<Uid>,
}

impl Delete {
    pub(crate) fn check_uid(&self, name: &Name, found: Uid) -> Result<()> {
        match self.uid.filter(|meant| *meant != found) {
            None => Ok(()),
            Some(meant) => Err(NodeError::NotFound(format!(
                "the {name} with the uid {meant} is deleted already, and another has its name"
            ))),
        }
    }
}

/// How to create or apply an object.
#[derive(Clone, Debug, Default)]
pub struct Declare {
    /// Say what would happen, and change nothing.
    pub dry_run: bool,
    /// Fail with a conflict if a live object has the name.
    pub must_be_new: bool,
    /// A repeat with the same value finds the first one's object.
    pub request: Option<Digest>,
    /// For a dry run.
    pub assumed: Vec<ImageSpec>,
    /// Change only an object that exists, and is so.
    pub if_match: Option<IfMatch>,
    /// The pools whose `replicas` the entry leaves out. One that exists keeps its count.
    pub uncounted: Vec<Name>,
}

type Shown<S> = Object<S, <S as Kind>::Status>;

impl Node {
    /// Creates the object, or updates the one that has its name.
    pub async fn declare<S: Kind>(
        self: &Arc<Self>,
        spec: S,
        how: Declare,
    ) -> Result<(Stored<Shown<S>>, Outcome)> {
        let node = self.clone();
        self.take_request(async move {
            // A second try finds the object that took the name first.
            for _ in 0..2 {
                if let Some(done) = node.try_declare(spec.clone(), &how).await? {
                    return Ok(done);
                }
            }
            let cause = "was created through another agent at the same moment; try again";
            Err(NodeError::Conflict(format!("the {} {} {cause}", S::KIND, spec.name())))
        })
        .await
    }

    /// Changes a part of a live object's entry, and writes no other field.
    pub async fn amend<S: Kind>(
        self: &Arc<Self>,
        name: Name,
        change: impl FnOnce(&mut S) -> Result<()> + Send + 'static,
        how: Declare,
    ) -> Result<(Stored<Shown<S>>, Outcome)> {
        let node = self.clone();
        self.take_request(async move {
            let (uid, old) =
                node.find_live::<S>(&name).await?.ok_or_else(|| missing::<S>(&name))?;
            IfMatch::check(how.if_match, S::KIND, &name, Some(old.generation))?;
            let mut spec = S::clone(&old.spec);
            change(&mut spec)?;
            node.redeclare(uid, old, spec, &how).await
        })
        .await
    }

    async fn try_declare<S: Kind>(
        self: &Arc<Self>,
        mut spec: S,
        how: &Declare,
    ) -> Result<Option<(Stored<Shown<S>>, Outcome)>> {
        spec.complete(self);
        let name = spec.name();
        let found = self.find_live::<S>(&name).await?;
        if let Some(request) = how.request.filter(|_| how.if_match.is_none()) {
            let key = CreateKey::new(S::KIND, &name, request);
            let earlier = match found {
                Some(_) => self.known_attempt(&key).await?,
                None => self.find_attempt(&key).await?,
            };
            if let Some(earlier) = earlier {
                return Ok(Some((
                    self.repeat_declare(spec, earlier, how).await?,
                    Outcome::Created,
                )));
            }
        }
        IfMatch::check(
            how.if_match,
            S::KIND,
            &name,
            found.as_ref().map(|(_, old)| old.generation),
        )?;
        if let Some((uid, old)) = found {
            if how.must_be_new {
                let cause = "exists; delete it, or choose another name";
                return Err(NodeError::Conflict(format!("the {} {name} {cause}", S::KIND)));
            }
            // It may have been named by its alias.
            spec.rename(old.spec.name());
            spec.keep_counts(&old.spec, &how.uncounted)?;
            self.keep_secrets(&mut spec, Some(&old.spec), how.dry_run)?;
            return self.redeclare(uid, old, spec, how).await.map(Some);
        } else if name.stem_of_alias().is_some() {
            let cause = "has the suffix that marks a name conflict; choose another name";
            return Err(Invalid::at(["name"], cause).into());
        }
        self.keep_secrets(&mut spec, None, how.dry_run)?;
        let (spec, at) = (Arc::new(spec), self.now());
        let images = S::prepare(self, &spec, None, &how.assumed).await?;
        let (writer, request) = (self.me, how.request);
        let declared =
            Declared { spec, generation: 1, writer, created_at: at, at, images, request };
        if how.dry_run {
            let value = self.show(self.scratch_uid(), &declared).await?;
            return Ok(Some((Stored { value, copies: 0 }, Outcome::Created)));
        }
        self.check_disk().await?;
        let uid = self.new_uid();
        let records = vec![Record::new(uid, &declared)];
        let Ok(copies) = self.take_name(records).await? else { return Ok(None) };
        let event = self.event(Subject::of(S::KIND, &name, uid), "created", "created".into());
        self.tell(event).await;
        self.tell_all_of::<S>(uid).await?;
        Ok(Some((Stored { value: self.show(uid, &declared).await?, copies }, Outcome::Created)))
    }

    /// Shows what the first try made, as it is now. It undoes no later change, nor a delete.
    async fn repeat_declare<S: Kind>(
        self: &Arc<Self>,
        spec: S,
        Attempt { uid, created_at, state }: Attempt,
        how: &Declare,
    ) -> Result<Stored<Shown<S>>> {
        let copies = match state {
            _ if how.dry_run => 0,
            AttemptState::Gone => self.acknowledge(&spec.name(), uid).await?,
            _ => self.store_again::<S>(&spec.name(), uid).await?,
        };
        let declared = S::shelf(&self.state.lock().index).get(uid).cloned();
        let declared = declared.unwrap_or_else(|| {
            let (spec, writer, at, images) = (Arc::new(spec), self.me, created_at, Vec::new());
            Declared { spec, generation: 1, writer, created_at, at, images, request: None }
        });
        Ok(Stored { value: self.show(uid, &declared).await?, copies })
    }

    async fn redeclare<S: Kind>(
        self: &Arc<Self>,
        uid: Uid,
        old: Declared<S>,
        spec: S,
        how: &Declare,
    ) -> Result<(Stored<Shown<S>>, Outcome)> {
        let name = old.spec.name();
        if *old.spec == spec {
            let copies = if how.dry_run { 0 } else { self.store_again::<S>(&name, uid).await? };
            return Ok((Stored { value: self.show(uid, &old).await?, copies }, Outcome::Unchanged));
        }
        let (spec, generation) = (Arc::new(spec), old.generation + 1);
        let images = S::prepare(self, &spec, Some(uid), &how.assumed).await?;
        let (writer, at) = (self.me, self.now());
        let mut new = Declared { spec, generation, writer, at, images, ..old.clone() };
        // Before the write, after which the tender may already have removed what this names.
        let (status, mut copies) = (S::status(self, uid, &new).await?, 0);
        if !how.dry_run {
            let edit = Edit { uid, name: &name, old: &old, new: &new, if_match: how.if_match };
            let tell = |generation| {
                let message = format!("updated to generation {generation}");
                let event = self.event(Subject::of(S::KIND, &name, uid), "updated", message);
                Write::default().with_event(event)
            };
            (new, copies) = self.edit(edit, tell).await?;
            self.tell_all_of::<S>(uid).await?;
        }
        Ok((Stored { value: self.with_status(uid, &new, status), copies }, Outcome::Updated))
    }

    /// For a request that changes nothing, since its first try may have reached only one disk.
    async fn store_again<S: Kind>(self: &Arc<Self>, name: &Name, uid: Uid) -> Result<usize> {
        let stored = self.stored_object(S::KIND, name, uid, None).await?;
        let write =
            Write { unless_withdrawn: Some(uid), ..Write::of(stored.map(|it| it.confirmed())) };
        let copies = self.replicate(name, write).await?;
        self.tell_all_of::<S>(uid).await.map(|()| copies)
    }

    /// Frees the name at once.
    pub async fn retire<S: Kind>(
        self: &Arc<Self>,
        name: Name,
        how @ Delete { force, dry_run, if_match, .. }: Delete,
    ) -> Result<Stored<Shown<S>>> {
        let node = self.clone();
        self.take_request(async move {
            let (uid, declared) =
                node.find::<S>(&name).await?.ok_or_else(|| missing::<S>(&name))?;
            how.check_uid(&name, uid)?;
            let (given, at) = (declared.spec.name(), node.now());
            let (is_new, members, mut losses) = {
                let index = &node.state.lock().index;
                let members: Vec<_> = index.members(uid).map(|(uid, _)| uid).collect();
                (
                    S::shelf(index).deleted_at(uid).is_none(),
                    members,
                    declared.spec.losses_if_deleted(index, uid),
                )
            };
            sort_by_name(&mut losses);
            let reply = async |copies| {
                let mut value = node.show(uid, &declared).await?;
                *S::destroys(&mut value.status) = losses;
                Ok(Stored { value, copies })
            };
            if dry_run {
                IfMatch::check(if_match, S::KIND, &given, Some(declared.generation))?;
                return reply(0).await;
            }
            let retirement = Record::new(uid, &Retirement { of: S::KIND.into(), at });
            let mut write = match force || !S::LINGERS {
                true => Write::of(members.into_iter().chain([uid]).map(Marks::of)),
                false => {
                    let stored = node.stored_object(S::KIND, &given, uid, None).await?;
                    Write::of(stored.iter().map(Record::confirmed).chain([retirement]))
                }
            };
            let subject = Subject::of(S::KIND, &given, uid);
            write.events.extend(is_new.then(|| node.event(subject, "deleted", "deleted".into())));
            node.check_unchanged(S::KIND, &given, uid, if_match, &write).await?;
            let copies = node.replicate(&given, write).await?;
            node.tell_all_of::<S>(uid).await?;
            reply(copies).await
        })
        .await
    }

    pub async fn get_object<S: Kind>(self: &Arc<Self>, name: &Name) -> Result<Shown<S>> {
        let (uid, declared) = self.find::<S>(name).await?.ok_or_else(|| missing::<S>(name))?;
        self.show(uid, &declared).await
    }

    /// In order of name.
    pub async fn list_objects<S: Kind>(
        &self,
        cursor: Option<(Name, Uid)>,
        limit: usize,
    ) -> Result<(Vec<Shown<S>>, Option<(Name, Uid)>)> {
        let keys: Vec<_> =
            S::shelf(&self.state.lock().index).after(cursor).take(limit + 1).cloned().collect();
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (at, (_, uid)) in keys.iter().enumerate() {
            if at == limit || bytes > PAGE_BYTES {
                return Ok((items, keys[..at].last().cloned()));
            }
            let Some(declared) = S::shelf(&self.state.lock().index).get(*uid).cloned() else {
                continue;
            };
            let item = self.show(*uid, &declared).await?;
            bytes += serde_json::to_string(&item).map_or(0, |text| text.len());
            items.push(item);
        }
        Ok((items, None))
    }

    /// Asks the name's keepers first, since it may just have been changed through another agent.
    async fn find<S: Kind>(self: &Arc<Self>, name: &Name) -> Result<Option<(Uid, Declared<S>)>> {
        let look =
            || S::shelf(&self.state.lock().index).named(name).map(|(uid, one)| (uid, one.clone()));
        let given = look().map(|(_, one)| one.spec.name()).or_else(|| name.stem_of_alias());
        self.refresh(S::KIND, given.as_ref().unwrap_or(name), Vec::new()).await?;
        match look() {
            None if S::shelf(&self.state.lock().index).has_unread(name) => {
                Err(NodeError::unread(S::KIND, name))
            }
            found => Ok(found),
        }
    }

    async fn find_live<S: Kind>(
        self: &Arc<Self>,
        name: &Name,
    ) -> Result<Option<(Uid, Declared<S>)>> {
        let found = self.find::<S>(name).await?;
        Ok(found.filter(|(uid, _)| S::shelf(&self.state.lock().index).deleted_at(*uid).is_none()))
    }

    async fn show<S: Kind>(&self, uid: Uid, declared: &Declared<S>) -> Result<Shown<S>> {
        Ok(self.with_status(uid, declared, S::status(self, uid, declared).await?))
    }

    fn with_status<S: Kind>(
        &self,
        uid: Uid,
        declared: &Declared<S>,
        status: S::Status,
    ) -> Shown<S> {
        let mut spec = S::clone(&declared.spec);
        spec.present(self, uid);
        let alias = S::shelf(&self.state.lock().index).alias_of(uid);
        alias.into_iter().for_each(|alias| spec.rename(alias));
        let Declared { generation, created_at, .. } = *declared;
        Object { kind: S::KIND.into(), spec, uid, generation, created_at, status }
    }

    /// A VM's image is looked up on its placer's disk alone, so the catalogue must be there already.
    async fn tell_all_of<S: Kind>(self: &Arc<Self>, uid: Uid) -> Result<()> {
        if !S::LINGERS {
            self.tell_everyone(self.bundle(uid).await?).await;
        }
        Ok(())
    }
}

fn missing<S: Kind>(name: &Name) -> NodeError {
    let kind = S::KIND;
    let hint = match kind {
        "image" if !name.contains(':') => "give it as NAME:VERSION, and ",
        "pool" if name.contains('.') => "a task's pool is changed through its task, and ",
        _ => "",
    };
    NodeError::NotFound(format!(
        "there is no {kind} named {name}; {hint}`shoal get {kind}s` lists them"
    ))
}
