//! Creating, applying and deleting VMs.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::Shelved;
use shoal_cluster::kinds::{Assignment, AssignmentId, Deletion, Intent};
use shoal_cluster::{
    Attempt, AttemptState, Body, CreateKey, Marks, Record, Standing, VmEntry, Write,
};
use shoal_model::api::{Vm, VmStatus};
use shoal_model::derived::Derived;
use shoal_model::document::Invalid;
use shoal_model::pool::PoolSpec;
use shoal_model::secrets::Secrets;
use shoal_model::task::TaskSpec;
use shoal_model::{Digest, Name, Phase, Subject, Uid, VmSpec};

use crate::accounts::acting;
use crate::edit::IfMatch;
use crate::error::{NodeError, Result};
use crate::peers::Taken;
use crate::placer::Manner;
use crate::{Delete, Node, Stored};

/// How long `wait_placed` waits for a host that was sent the VM and then fell silent.
const PLACED_PATIENCE: Duration = Duration::from_secs(20);

/// How to create or apply a VM.
#[derive(Clone, Copy, Debug, Default)]
pub struct Create {
    /// Say what would happen, and change nothing.
    pub dry_run: bool,
    /// Return once a host has admitted the VM, or it is queued.
    pub wait_placed: bool,
    /// A repeat with the same value finds the first one's VM.
    pub request: Option<Digest>,
    /// Change only a VM that exists, and is so.
    pub if_match: Option<IfMatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Updated,
    Unchanged,
}

impl Node {
    /// Fails with a conflict if a live VM has the name.
    pub async fn create_vm(self: &Arc<Self>, mut spec: VmSpec, how: Create) -> Result<Stored<Vm>> {
        self.keep_secrets(&mut spec, None, how.dry_run)?;
        let node = self.clone();
        self.take_request(async move {
            let spec = Arc::new(spec);
            node.create_once(&spec, how).await?.map_err(|_| {
                NodeError::Conflict(format!(
                    "a VM named {} exists; delete it, or choose another name",
                    spec.name
                ))
            })
        })
        .await
    }

    /// Creates the VM, or updates the one that has its name.
    pub async fn apply_vm(
        self: &Arc<Self>,
        mut spec: VmSpec,
        how: Create,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let node = self.clone();
        self.take_request(async move {
            let must_exist = spec.is_redacted() || how.if_match.is_some();
            if how.dry_run || must_exist {
                node.refresh_vm(&spec.name).await?;
            }
            if let Some(uid) = node.live_uid_of(&spec.name).filter(|_| must_exist) {
                return node.update(uid, Arc::new(spec), how).await;
            }
            IfMatch::check(how.if_match, Intent::KIND, &spec.name, None)?;
            node.keep_secrets(&mut spec, None, how.dry_run)?;
            let spec = Arc::new(spec);
            match node.create_once(&spec, how).await? {
                Ok(created) => Ok((created, Outcome::Created)),
                Err(taken) => node.update(taken.by, spec, how).await,
            }
        })
        .await
    }

    /// Frees the name at once.
    pub async fn delete_vm(
        self: &Arc<Self>,
        name: Name,
        how @ Delete { force, dry_run, if_match, .. }: Delete,
    ) -> Result<Stored<Vm>> {
        let node = self.clone();
        self.take_request(async move {
            node.refresh_vm(&name).await?;
            let uid = node.uid_of(&name).ok_or_else(|| node.no_such_vm(&name))?;
            how.check_uid(&name, uid)?;
            let mut records = node.bundle(uid).await?;
            check_readable(&records)?;
            let has_host = VmEntry::of(&records).has_host(&node.state.lock().index.fleet);
            let given = node.given_name(&name);
            let mut write = Write::default();
            if Record::find(&records).is_none_or(|earlier: Deletion| earlier.is_graceful) {
                records.retain(|record| record.kind != Deletion::KIND);
                records.push(Record::new(uid, &Deletion::immediate(node.now())));
                write.events.push(node.event(
                    Subject::vm(&given, uid),
                    "deleted",
                    "deleted".into(),
                ));
            }
            let value = node.view(&records).ok_or_else(|| node.no_such_vm(&name))?;
            if dry_run {
                IfMatch::check(if_match, Intent::KIND, &given, Some(value.generation))?;
                return Ok(Stored { value, copies: 0 });
            }
            write.records = if force || !has_host { vec![Marks::of(uid)] } else { records };
            node.check_unchanged(Intent::KIND, &given, uid, if_match, &write).await?;
            Ok(Stored { value, copies: node.replicate(&given, write).await? })
        })
        .await
    }

    /// A miss asks the name's keepers, so a VM made through another agent is found at once.
    pub async fn get_vm(self: &Arc<Self>, name: &Name) -> Result<Vm> {
        if self.live_uid_of(name).is_none() {
            self.refresh_vm(name).await?;
        }
        let uid = self.uid_of(name).ok_or_else(|| self.no_such_vm(name))?;
        let records = self.vm_bundle(uid).await?;
        check_readable(&records)?;
        self.view(&records).ok_or_else(|| self.no_such_vm(name))
    }

    /// The live VM of this name, as far as this agent knows without asking.
    pub async fn known_vm(&self, name: &Name) -> Result<Option<Vm>> {
        match self.live_uid_of(name) {
            Some(uid) => self.view_of(uid).await,
            None => Ok(None),
        }
    }

    /// Like [`get_vm`](Self::get_vm), but waits a moment for a host's answer that is on its way.
    pub async fn get_placed_vm(self: &Arc<Self>, name: &Name) -> Result<Vm> {
        let vm = self.get_vm(name).await?;
        if vm.status.host.is_some() {
            return Ok(vm);
        }
        self.await_settled(vm.uid, Duration::from_secs(2)).await;
        self.get_vm(name).await
    }

    /// The name that keepers know, where this one is an alias.
    fn given_name(&self, name: &Name) -> Name {
        let index = &self.state.lock().index;
        let head = index.vm_named(name).and_then(|(_, entry)| entry.head.as_ref());
        head.map(|head| head.name.clone()).or_else(|| name.stem_of_alias()).unwrap_or(name.clone())
    }

    pub(crate) async fn refresh_vm(self: &Arc<Self>, name: &Name) -> Result<()> {
        self.refresh(Intent::KIND, &self.given_name(name), Vec::new()).await
    }

    fn uid_of(&self, name: &Name) -> Option<Uid> {
        self.state.lock().index.vm_named(name).map(|(uid, _)| uid)
    }

    pub(crate) fn live_uid_of(&self, name: &Name) -> Option<Uid> {
        self.state
            .lock()
            .index
            .vm_named(name)
            .filter(|(_, entry)| entry.is_live())
            .map(|(uid, _)| uid)
    }

    pub(crate) async fn intent(&self, uid: Uid) -> Result<Option<Intent>> {
        Ok(Record::find(&self.bundle(uid).await?))
    }

    /// Creates a VM, unless an earlier try of the same request has. Either counts as a success.
    async fn create_once(
        self: &Arc<Self>,
        spec: &Arc<VmSpec>,
        how: Create,
    ) -> Result<std::result::Result<Stored<Vm>, Taken>> {
        let Some(request) = how.request.filter(|_| !how.dry_run) else {
            return self.create_unless_taken(spec, how).await;
        };
        let key = CreateKey::new(Intent::KIND, &spec.name, request);
        if self.known_attempt(&key).await?.is_some()
            && let Some(earlier) = self.find_attempt(&key).await?
        {
            return self.repeat_create(spec, earlier, how).await.map(Ok);
        }
        let taken = match self.create_unless_taken(spec, how).await? {
            Ok(created) => return Ok(Ok(created)),
            Err(taken) => taken,
        };
        // An update of a VM that another request made asks the keepers no further question.
        let earlier = match self.live_uid_of(&spec.name) == Some(taken.by) {
            true => self.known_attempt(&key).await?,
            false => self.find_attempt(&key).await?,
        };
        match earlier {
            Some(earlier) => self.repeat_create(spec, earlier, how).await.map(Ok),
            None if self.intent(taken.by).await?.is_some_and(|it| it.request == how.request) => {
                let cause = "met another try of the same request, which failed too; try again";
                Err(NodeError::Unavailable(format!("the create of {} {cause}", spec.name)))
            }
            None => Ok(Err(taken)),
        }
    }

    async fn repeat_create(
        self: &Arc<Self>,
        spec: &Arc<VmSpec>,
        Attempt { uid, created_at, state }: Attempt,
        how: Create,
    ) -> Result<Stored<Vm>> {
        let records = self.bundle(uid).await?;
        let (copies, value) = match state {
            AttemptState::Gone => (self.acknowledge(&spec.name, uid).await?, self.view(&records)),
            // The first try may have got no further than here.
            _ => (
                self.vouch(&spec.name, uid, Write::of(records)).await?,
                self.settled_view(uid, how).await.ok(),
            ),
        };
        let value = match value {
            None => self.ended_vm(uid).await,
            shown => shown,
        };
        let value = value.unwrap_or_else(|| {
            let (reason, message) =
                ("deleted".into(), "this request made it, and it is gone".into());
            let status =
                VmStatus { phase: Phase::Deleting, reason, message, ..VmStatus::default() };
            let spec = VmSpec { derived: Derived::default(), ..VmSpec::clone(spec) };
            Vm { kind: Intent::KIND.into(), spec, uid, generation: 1, created_at, status }
        });
        Ok(Stored { value, copies })
    }

    pub(crate) async fn create_unless_taken(
        self: &Arc<Self>,
        spec: &Arc<VmSpec>,
        how: Create,
    ) -> Result<std::result::Result<Stored<Vm>, Taken>> {
        let is_alias = spec.name.stem_of_alias().is_some();
        if is_alias || self.live_uid_of(&spec.name).is_some() {
            // It may just have been deleted or updated through another agent.
            self.refresh_vm(&spec.name).await?;
            if let Some(by) = self.live_uid_of(&spec.name) {
                return Ok(Err(Taken::by(by)));
            }
        }
        if is_alias {
            let cause = "has the suffix that marks a name conflict, and no VM here has it; choose another name";
            return Err(Invalid::at(["name"], cause).into());
        }
        let spec = &self.with_refs(spec, &[])?;
        self.check_disk().await?;
        let uid = if how.dry_run { self.scratch_uid() } else { self.new_uid() };
        let mut errand = self.begin_errand(&mut self.state.lock(), uid);
        let manner = Manner { dry_run: how.dry_run, ..Manner::default() };
        let (choice, deliberation) = self.choose(uid, spec, manner).await;
        if let Err(refusal) = self.check_queueing(spec, &choice) {
            if !how.dry_run {
                self.discard(uid).await;
            }
            return Err(refusal);
        }
        errand.retry_after(spec, &choice);
        // A member of a pool or a task has none, since nobody asked for it by name.
        let created =
            acting().map(|_| self.event(Subject::vm(&spec.name, uid), "created", "created".into()));
        let (now, decision) = (self.now(), choice.decision());
        let event = self.queued_event(uid, spec, &decision);
        let intent = Intent {
            spec: spec.clone(),
            generation: 1,
            boot: 0,
            writer: self.me,
            created_at: now,
            request: how.request,
        };
        let assignment = Assignment {
            id: AssignmentId { term: 0, placer: self.me, attempt: 0 },
            at: now,
            decision,
        };
        let records = vec![Record::new(uid, &intent), Record::new(uid, &assignment)];
        let first_view = || self.view(&records).ok_or_else(|| self.no_such_vm(&spec.name));
        if how.dry_run {
            return Ok(Ok(Stored { value: first_view()?, copies: 0 }));
        }
        let outcome = self.take_name(records.clone()).await;
        if !matches!(outcome, Ok(Ok(_))) {
            self.release(uid, &choice);
        }
        let copies = match outcome? {
            Ok(copies) => copies,
            Err(taken) => return Ok(Err(taken)),
        };
        self.note_try(deliberation, false);
        if let Some(created) = created {
            // Beside the placement, so that it shares a sync with the host's claim.
            let (node, write) = (self.clone(), Write { can_wait: true, ..Write::default() });
            self.spawn(async move { _ = node.publish(write.with_event(created)).await });
        }
        if let Some(event) = event {
            self.tell(event).await;
        }
        errand.finish_create();
        let value = match how.wait_placed {
            // If it has been deleted meanwhile, the create still succeeded.
            true => self.settled_view(uid, how).await.or_else(|_| first_view())?,
            false => first_view()?,
        };
        Ok(Ok(Stored { value, copies }))
    }

    pub(crate) async fn settled_view(&self, uid: Uid, how: Create) -> Result<Vm> {
        if how.wait_placed {
            self.await_settled(uid, PLACED_PATIENCE).await;
        }
        self.view_of(uid).await?.ok_or_else(changed_meanwhile)
    }

    pub(crate) fn no_such_vm(&self, name: &Name) -> NodeError {
        let index = &self.state.lock().index;
        let hint = match (PoolSpec::shelf(index).named(name), TaskSpec::shelf(index).named(name)) {
            (Some(_), _) => format!("that is a pool, whose VMs `shoal describe pool {name}` lists"),
            (_, Some(_)) => format!("that is a task, whose VMs `shoal describe task {name}` lists"),
            _ => "`shoal get vms` lists them".into(),
        };
        NodeError::NotFound(format!("there is no VM named {name}; {hint}"))
    }

    async fn await_settled(&self, uid: Uid, patience: Duration) {
        let is_settled = |entry: &VmEntry| {
            !entry.is_live()
                || matches!(entry.standing(), Standing::Admitted(..) | Standing::Queued)
        };
        self.await_state(patience, |state| state.index.vm(uid).is_none_or(is_settled)).await;
    }
}

pub(crate) fn changed_meanwhile() -> NodeError {
    NodeError::Conflict("another request changed this VM at the same moment; try again".into())
}

/// A VM that this release cannot read must not pass for one that is not there.
pub(crate) fn check_readable(records: &[Record]) -> Result<()> {
    let Some(intent) = records.iter().find(|record| record.kind == Intent::KIND) else {
        return Ok(());
    };
    match intent.read::<Intent>().is_some() && !VmEntry::of(records).is_unread() {
        true => Ok(()),
        false => Err(NodeError::unread("VM", intent.name.as_deref().unwrap_or_default())),
    }
}
