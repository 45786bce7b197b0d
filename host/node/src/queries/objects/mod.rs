//! Finds and lists pools, tasks, images and offers, which users declare in the same way.

mod images;
mod offers;
mod owners;
mod terms;

use std::future::Future;
use std::sync::Arc;

use serde::Serialize;
use shoal_cluster::kinds::Declared;
use shoal_cluster::{Index, Indexed};
use shoal_model::image::ImageSpec;
use shoal_model::object::{Object, Spec};
use shoal_model::pool::PoolSpec;
use shoal_model::{Name, Uid};

use super::PAGE_BYTES;
use super::vms::VmQueries;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::replication::Replicator;
use crate::rpc::Peers;
use crate::runtime::{Deadlines, Runtime};
use crate::services::Services;

/// An object, as users see it.
pub(crate) type Shown<S> = Object<S, <S as HasStatus>::Status>;

/// How each kind of object is shown.
pub trait HasStatus: Indexed {
    type Status: Serialize + Send;

    fn status(
        queries: &ObjectQueries,
        uid: Uid,
        declared: &Declared<Self>,
    ) -> impl Future<Output = Result<Self::Status>> + Send;

    /// Adds what is shown as part of the spec, though no user declared it.
    fn present(&mut self, _index: &Index, _uid: Uid) {}
}

pub struct ObjectQueries {
    rt: Arc<Runtime>,
    deadlines: Arc<Deadlines>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    vms: Arc<VmQueries>,
}

impl ObjectQueries {
    pub(super) fn new(services: &Services, vms: &Arc<VmQueries>) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            deadlines: services.deadlines.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            vms: vms.clone(),
        })
    }

    pub async fn get<S: HasStatus>(&self, name: &Name) -> Result<Shown<S>> {
        let (uid, declared) = self.find::<S>(name).await?.ok_or_else(|| no_object::<S>(name))?;
        self.render(uid, &declared).await
    }

    /// A page of objects in order of name, and the cursor of the next.
    pub async fn list<S: HasStatus>(
        &self,
        cursor: Option<(Name, Uid)>,
        limit: usize,
    ) -> Result<(Vec<Shown<S>>, Option<(Name, Uid)>)> {
        let keys: Vec<_> =
            S::objects(&self.ledger.index()).after(cursor).take(limit + 1).cloned().collect();
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (at, (_, uid)) in keys.iter().enumerate() {
            if at == limit || bytes > PAGE_BYTES {
                return Ok((items, keys[..at].last().cloned()));
            }
            let Some(declared) = S::objects(&self.ledger.index()).get(*uid).cloned() else {
                continue;
            };
            let item = self.render(*uid, &declared).await?;
            bytes += serde_json::to_string(&item).map_or(0, |text| text.len());
            items.push(item);
        }
        Ok((items, None))
    }

    /// Finds an object, even one that is being deleted. Asks the name's keepers first, since the
    /// object may just have been changed through another agent.
    pub(crate) async fn find<S: HasStatus>(
        &self,
        name: &Name,
    ) -> Result<Option<(Uid, Declared<S>)>> {
        let look =
            || S::objects(&self.ledger.index()).named(name).map(|(uid, it)| (uid, it.clone()));
        let given = look().map(|(_, it)| it.spec.name()).or_else(|| name.stem_of_alias());
        self.replicator.refresh(S::KIND, given.as_ref().unwrap_or(name), Vec::new()).await?;
        match look() {
            None if S::objects(&self.ledger.index()).has_unread(name) => {
                Err(NodeError::unread(S::KIND, name))
            }
            found => Ok(found),
        }
    }

    pub(crate) async fn find_live<S: HasStatus>(
        &self,
        name: &Name,
    ) -> Result<Option<(Uid, Declared<S>)>> {
        let found = self.find::<S>(name).await?;
        Ok(found.filter(|(uid, _)| S::objects(&self.ledger.index()).deleted_at(*uid).is_none()))
    }

    pub(crate) async fn render<S: HasStatus>(
        &self,
        uid: Uid,
        declared: &Declared<S>,
    ) -> Result<Shown<S>> {
        Ok(self.with_status(uid, declared, S::status(self, uid, declared).await?))
    }

    pub(crate) fn with_status<S: HasStatus>(
        &self,
        uid: Uid,
        declared: &Declared<S>,
        status: S::Status,
    ) -> Shown<S> {
        let (mut spec, index) = (S::clone(&declared.spec), self.ledger.index());
        spec.present(&index, uid);
        S::objects(&index).alias_of(uid).into_iter().for_each(|alias| spec.rename(alias));
        let Declared { generation, created_at, .. } = *declared;
        Object { kind: S::KIND.into(), spec, uid, generation, created_at, status }
    }
}

pub(crate) fn no_object<S: Indexed>(name: &Name) -> NodeError {
    let kind = S::KIND;
    let hint = match kind {
        ImageSpec::KIND if !name.contains(':') => "give it as NAME:VERSION, and ",
        PoolSpec::KIND if name.contains('.') => "a task's pool is changed through its task, and ",
        _ => "",
    };
    NodeError::NotFound(format!(
        "there is no {kind} named {name}; {hint}`shoal get {kind}s` lists them"
    ))
}
