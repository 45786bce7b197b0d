//! Creates, edits and deletes VMs.
//!
//! Every create ends in [`VmAdmission::try_create`], and every edit in [`VmAdmission::store_edit`],
//! whether it comes from a user, a pool or a borrower.

mod checks;
mod create;
mod delete;
mod edit;

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Intent, Vouch};
use shoal_cluster::{Body, Record, Write};
use shoal_model::api::Vm;
use shoal_model::secrets::Secrets;
use shoal_model::{Digest, Name, Uid, VmSpec};

use super::edit::{Editor, IfMatch};
use super::gate::Gate;
use super::secrets::keep_secrets;
use super::{Outcome, Stored};
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::queries::{EndedVms, VmQueries};
use crate::replication::{NameRegistry, Replicator};
use crate::rpc::Peers;
use crate::runtime::Runtime;
use crate::scheduler::Scheduler;
use crate::services::Services;
pub(crate) use edit::next_boot;

/// How long `wait_placed` waits for a host that was sent the VM and then fell silent.
const PLACED_TIMEOUT: Duration = Duration::from_secs(20);

/// How to create or apply a VM.
#[derive(Clone, Copy, Debug, Default)]
pub struct Create {
    /// Say what would happen, and change nothing.
    pub dry_run: bool,
    /// Return only once a host has admitted the VM, or it is queued.
    pub wait_placed: bool,
    /// The digest of the idempotency key. A repeat with the same value finds the first try's VM.
    pub request: Option<Digest>,
    /// Change only a VM that exists and meets this.
    pub if_match: Option<IfMatch>,
}

pub struct VmAdmission {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    names: Arc<NameRegistry>,
    scheduler: Arc<Scheduler>,
    gate: Arc<Gate>,
    editor: Arc<Editor>,
    queries: Arc<VmQueries>,
    ended: Arc<EndedVms>,
}

impl VmAdmission {
    pub(super) fn new(
        services: &Services,
        gate: &Arc<Gate>,
        editor: &Arc<Editor>,
        queries: &Arc<VmQueries>,
        ended: &Arc<EndedVms>,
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
            ended: ended.clone(),
        })
    }

    /// Creates a VM. Fails with a conflict if a live VM has the name.
    pub async fn create(
        self: &Arc<Self>,
        actor: Actor,
        mut spec: VmSpec,
        how: Create,
    ) -> Result<Stored<Vm>> {
        keep_secrets(&self.ledger.index(), &actor, &mut spec, None, how.dry_run)?;
        let (this, spec) = (self.clone(), Arc::new(spec));
        let change = async move {
            this.create_once(&actor, &spec, how).await?.map_err(|_| {
                NodeError::Conflict(format!(
                    "a VM named {} exists; delete it, or choose another name",
                    spec.name
                ))
            })
        };
        self.gate.run(change).await
    }

    /// Creates the VM, or updates the one that has its name.
    pub async fn apply(
        self: &Arc<Self>,
        actor: Actor,
        mut spec: VmSpec,
        how: Create,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let this = self.clone();
        let change = async move {
            let must_exist = spec.is_redacted() || how.if_match.is_some();
            if how.dry_run || must_exist {
                this.queries.refresh(&spec.name).await?;
            }
            if let Some(uid) = this.queries.live_uid(&spec.name).filter(|_| must_exist) {
                return this.update(&actor, uid, Arc::new(spec), how).await;
            }
            IfMatch::check(how.if_match, Intent::KIND, &spec.name, None)?;
            keep_secrets(&this.ledger.index(), &actor, &mut spec, None, how.dry_run)?;
            let spec = Arc::new(spec);
            match this.create_once(&actor, &spec, how).await? {
                Ok(created) => Ok((created, Outcome::Created)),
                Err(taken) => this.update(&actor, taken.by, spec, how).await,
            }
        };
        self.gate.run(change).await
    }

    /// The VM for a reply, once it is placed if the request asks to wait for that.
    async fn reply_view(&self, uid: Uid, how: Create) -> Result<Vm> {
        if how.wait_placed {
            self.queries.wait_until_placed(uid, PLACED_TIMEOUT).await;
        }
        self.queries.by_uid(uid).await?.ok_or_else(NodeError::vm_changed_meanwhile)
    }

    /// Stores a VM's records with a vouch, for a request that did not create the VM. The create may
    /// yet be withdrawn, and must not take this acknowledged request's VM with it.
    async fn vouch(&self, name: &Name, uid: Uid, records: &[Record]) -> Result<usize> {
        let mut records = Vec::from_iter(records.iter().map(Record::confirmed));
        if Record::find::<Vouch>(&records).is_none() {
            records.push(Record::new(uid, &Vouch {}));
        }
        // If the withdrawal got here first, the VM's delete mark may be on the way.
        self.replicator
            .replicate(name, Write { unless_withdrawn: Some(uid), ..Write::of(records) })
            .await
    }
}
