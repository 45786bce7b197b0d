//! Deletes VMs.
//!
//! A VM that a host may have gets a deletion, and its host writes the delete mark once the VM is
//! gone. Any other VM gets the mark at once.

use std::sync::Arc;

use shoal_cluster::kinds::{Deletion, Intent};
use shoal_cluster::{Body, Marks, PlacementState, Record, VmEntry, Write};
use shoal_model::api::Vm;
use shoal_model::{Event, Name, Subject};

use super::VmAdmission;
use crate::actor::Actor;
use crate::admission::edit::IfMatch;
use crate::admission::{Delete, Stored};
use crate::error::Result;
use crate::ledger::check_readable;
use crate::owners::{DeletionKind, ReplicaDeletion};
use crate::rules::{can_be_busy, rejoined_hosts};

/// The most deletions in one commit.
const DELETIONS_AT_ONCE: usize = 512;

impl VmAdmission {
    /// Deletes a VM, and frees its name at once.
    pub async fn delete(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        how: Delete,
    ) -> Result<Stored<Vm>> {
        let (this, Delete { force, dry_run, if_match, .. }) = (self.clone(), how);
        let change = async move {
            this.queries.refresh(&name).await?;
            let uid = this.queries.uid(&name)?;
            how.check_uid(&name, uid)?;
            let mut records = this.ledger.bundle(uid).await?;
            check_readable(&records)?;
            let has_host = VmEntry::of(&records).has_host(&this.ledger.index().fleet);
            let (given, mut write) = (this.queries.given_name(&name), Write::default());
            if Record::find(&records).is_none_or(|earlier: Deletion| earlier.is_graceful) {
                records.retain(|record| record.kind != Deletion::KIND);
                records.push(Record::new(uid, &Deletion::immediate(this.rt.now())));
                let event = this.rt.event(Subject::vm(&given, uid), "deleted", "deleted".into());
                write.events.push(event.by(actor.account()));
            }
            let value =
                this.queries.render(&records).ok_or_else(|| this.queries.not_found(&name))?;
            if dry_run {
                IfMatch::check(if_match, Intent::KIND, &given, Some(value.generation))?;
                return Ok(Stored { value, copies: 0 });
            }
            write.records = if force || !has_host { vec![Marks::of(uid)] } else { records };
            this.editor.check_unchanged(Intent::KIND, &given, uid, if_match, &write).await?;
            Ok(Stored { value, copies: this.replicator.replicate(&given, write).await? })
        };
        self.gate.run(change).await
    }

    /// Deletes VMs of a pool or a task. The `events` are stored only if some VM is deleted.
    pub(crate) async fn delete_replicas(
        &self,
        actor: &Actor,
        deletions: &[ReplicaDeletion],
        events: Vec<Event>,
    ) -> Result<()> {
        let mut write = Write { events, ..Write::default() };
        for deletions in deletions.chunks(DELETIONS_AT_ONCE) {
            for (record, event) in deletions.iter().filter_map(|it| self.replica_deletion(it)) {
                write.records.push(record);
                write.events.push(event.by(actor.account()));
            }
            if !write.records.is_empty() {
                self.replicator.publish(std::mem::take(&mut write)).await?;
            }
        }
        Ok(())
    }

    /// The record that deletes one replica. None if the VM is deleted already, at least as firmly
    /// as this would.
    fn replica_deletion(
        &self,
        &ReplicaDeletion { uid, ref why, kind }: &ReplicaDeletion,
    ) -> Option<(Record, Event)> {
        let (index, is_graceful) = (self.ledger.index(), kind == DeletionKind::Graceful);
        let entry = index.vm(uid).filter(|it| it.is_live() || (it.may_finish && !is_graceful))?;
        let head = entry.head.as_ref()?;
        // Only its placer knows whether a queued VM has gone to a host and found work. And a host
        // that has joined again may yet find the VM at work.
        let is_unseen =
            matches!(entry.placement_state(), PlacementState::Queued | PlacementState::Refused)
                || rejoined_hosts(&index.fleet, entry).next().is_some();
        let may_be_busy = is_graceful && is_unseen && can_be_busy(&index, head);
        let record = match may_be_busy || entry.has_host(&index.fleet) {
            true => Record::new(uid, &Deletion { at: self.rt.now(), is_graceful }),
            false => Marks::of(uid),
        };
        let reason = if kind == DeletionKind::Expiry { "expired" } else { "deleted" };
        Some((
            record,
            self.rt.event(Subject::vm(&head.name, uid), reason, format!("deleted: {why}")),
        ))
    }
}
