//! Changes a VM in place.

use std::sync::Arc;

use shoal_cluster::kinds::{Intent, Vouch};
use shoal_cluster::{Body, PlacementState, Record, VmEntry, Write};
use shoal_model::api::Vm;
use shoal_model::{Name, Power, Sizing, Subject, Uid, VmSpec};

use super::{Create, VmAdmission};
use crate::actor::Actor;
use crate::admission::edit::{Edit, IfMatch};
use crate::admission::secrets::keep_vm_secrets;
use crate::admission::{Outcome, Stored};
use crate::error::{NodeError, Result};
use crate::ledger::check_readable;

impl VmAdmission {
    /// Stops a VM or starts it, and writes no field but `power`. A start also boots a VM that has
    /// shut down or failed.
    pub async fn set_power(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        power: Power,
        if_match: Option<IfMatch>,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let this = self.clone();
        let change = async move {
            let (records, old) = this.read_live(&name).await?;
            if power == Power::Running {
                this.check_start(&records, &old)?;
            }
            let spec = mark_as_edited(VmSpec { power, ..VmSpec::clone(&old) }, &old);
            let how = Create { if_match, ..Create::default() };
            this.change_spec(&actor, records, spec, how, power == Power::Running).await
        };
        self.gate.run(change).await
    }

    /// Changes the fields of a VM's size that `sizing` gives, and no other.
    pub async fn resize(self: &Arc<Self>, actor: Actor, name: Name, sizing: Sizing) -> Result<()> {
        let this = self.clone();
        let change = async move {
            let (records, old) = this.read_live(&name).await?;
            let spec = old.resized(Sizing {
                cpu: sizing.cpu.or(old.cpu),
                memory: sizing.memory.or(old.memory),
                disk: sizing.disk.or(old.disk),
            });
            old.check_update(&spec)?;
            this.change_spec(&actor, records, spec.into(), Create::default(), false).await.map(drop)
        };
        self.gate.run(change).await
    }

    /// Gives a VM the spec that its pool or task has made from the one in these records.
    pub(crate) async fn update_replica(&self, records: Vec<Record>, spec: VmSpec) -> Result<()> {
        self.change_spec(&Actor::Agent, records, Arc::new(spec), Create::default(), false)
            .await
            .map(drop)
    }

    /// Gives a VM the whole spec that a user sent.
    pub(super) async fn update(
        &self,
        actor: &Actor,
        uid: Uid,
        spec: Arc<VmSpec>,
        how: Create,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let records = self.ledger.bundle(uid).await?;
        check_readable(&records)?;
        let found: Option<Intent> = Record::find(&records);
        // `If-Match` comes first, since a fault in the spec may come of the change that the user
        // missed.
        let generation = found.as_ref().map(|intent| intent.generation);
        IfMatch::check(how.if_match, Intent::KIND, &spec.name, generation)?;
        let old = found.ok_or_else(NodeError::vm_changed_meanwhile)?.spec;
        // The user may have named the VM by its alias.
        let (name, derived) = (old.name.clone(), old.derived.clone());
        let mut spec = VmSpec { name, derived, ..Arc::unwrap_or_clone(spec) };
        keep_vm_secrets(&self.ledger.index(), actor, &mut spec, &old)?;
        old.check_update(&spec)?;
        if let Some(ttl) = spec.ttl.filter(|_| spec.ttl != old.ttl) {
            self.check_ttl(uid, &spec.name, ttl).await?;
        }
        self.change_spec(actor, records, mark_as_edited(spec, &old), how, false).await
    }

    /// Checks and writes the fields in which `spec` differs from the one in these records. With
    /// `revives`, a VM that has ended by itself is booted again.
    async fn change_spec(
        &self,
        actor: &Actor,
        mut records: Vec<Record>,
        spec: Arc<VmSpec>,
        how: Create,
        revives: bool,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let old: Intent = Record::find(&records).ok_or_else(NodeError::vm_changed_meanwhile)?;
        let (uid, name) = (records[0].uid, old.spec.name.clone());
        IfMatch::check(how.if_match, Intent::KIND, &name, Some(old.generation))?;
        let entry = VmEntry::of(&records);
        let has_ended = matches!(entry.placement_state(), PlacementState::Admitted(_, copy) if copy.ended && copy.boot >= old.boot);
        let boots = spec.power == Power::Running
            && (old.spec.power == Power::Stopped || (revives && has_ended));
        let outcome =
            if old.spec == spec && !boots { Outcome::Unchanged } else { Outcome::Updated };
        if boots || spec.needs_stop() != old.spec.needs_stop() {
            self.check_provider(&records, &spec, boots)?;
        }
        if spec.sizing() != old.spec.sizing() {
            self.check_resize(&records, &spec, how.dry_run).await?;
        }
        let boot = if boots { next_boot(&old, &entry) } else { old.boot };
        let new = Intent { spec, boot, generation: old.generation + 1, ..old.clone() };
        if how.dry_run {
            if outcome == Outcome::Updated {
                records.retain(|record| record.kind != Intent::KIND);
                records.push(Record::new(uid, &new));
            }
            let value =
                self.queries.render(&records).ok_or_else(NodeError::vm_changed_meanwhile)?;
            return Ok((Stored { value, copies: 0 }, outcome));
        }
        let copies = match outcome {
            Outcome::Updated => {
                let event = self.rt.event(Subject::vm(&name, uid), "updated", "updated".into());
                let write = Write::of(records).with_event(event.by(actor.account()));
                self.store_edit(uid, &old, &new, how.if_match, write).await?
            }
            // The records are sent again, since an earlier try may have reached only one disk.
            _ => self.vouch(&name, uid, &records).await?,
        };
        Ok((Stored { value: self.reply_view(uid, how).await?, copies }, outcome))
    }

    /// Stores an edit with the rest of `write`, and with a [vouch](Self::vouch).
    pub(crate) async fn store_edit(
        &self,
        uid: Uid,
        old: &Intent,
        new: &Intent,
        if_match: Option<IfMatch>,
        mut write: Write,
    ) -> Result<usize> {
        write.records.retain(|record| ![Intent::KIND, Vouch::KIND].contains(&&*record.kind));
        write.records.push(Record::new(uid, &Vouch {}));
        let edit = Edit { uid, name: &old.spec.name, old, new, if_match };
        Ok(self.editor.store(edit, |_| write).await?.1)
    }

    /// The records and the spec of the live VM of this name, as its keepers have them.
    async fn read_live(&self, name: &Name) -> Result<(Vec<Record>, Arc<VmSpec>)> {
        self.queries.refresh(name).await?;
        let uid = self.queries.live_uid(name).ok_or_else(|| self.queries.not_found(name))?;
        let records = self.ledger.bundle(uid).await?;
        check_readable(&records)?;
        let Intent { spec, .. } =
            Record::find(&records).ok_or_else(|| self.queries.not_found(name))?;
        Ok((records, spec))
    }
}

/// Clears the template's fingerprint on a replica that a user changes, so that its owner changes it
/// back.
fn mark_as_edited(mut spec: VmSpec, old: &VmSpec) -> Arc<VmSpec> {
    if spec != *old {
        spec.derived.owner.iter_mut().for_each(|owner| owner.in_place = 0);
    }
    Arc::new(spec)
}

/// The boot number for a start. A host may have counted further than the intent, by starts that a
/// merge has overruled or that have yet to arrive here. While such a boot goes on, this start must
/// not interrupt it with another.
pub(crate) fn next_boot(intent: &Intent, entry: &VmEntry) -> u32 {
    let boots = entry.copies().map(|(_, copy)| copy.boot.saturating_add(copy.ended.into()));
    boots.fold(intent.boot.saturating_add(1), u32::max)
}
