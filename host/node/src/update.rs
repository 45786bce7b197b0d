//! Changes a VM in place.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Claim, Intent, Vouch};
use shoal_cluster::{Body, ClaimHead, Record, Standing, VmEntry, Write};
use shoal_model::api::Vm;
use shoal_model::document::Invalid;
use shoal_model::life::Ttl;
use shoal_model::upkeep::Service;
use shoal_model::{Name, OnHostLost, Power, Subject, Uid, VmSpec, format_duration};

use crate::edit::{Edit, IfMatch};
use crate::error::{NodeError, Result};
use crate::vms::{changed_meanwhile, check_readable};
use crate::{Create, Node, Outcome, Stored};

impl Node {
    /// Stops a VM or starts it, and writes no field but `power`. A start also boots one that has
    /// shut down or failed.
    pub async fn set_power(
        self: &Arc<Self>,
        name: Name,
        power: Power,
        if_match: Option<IfMatch>,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let node = self.clone();
        self.take_request(async move {
            let (records, old) = node.read_live_vm(&name).await?;
            if power == Power::Running {
                node.check_start(&records, &old)?;
            }
            let spec = as_users_change(VmSpec { power, ..VmSpec::clone(&old) }, &old);
            let how = Create { if_match, ..Create::default() };
            node.rewrite(records, spec, how, power == Power::Running).await
        })
        .await
    }

    /// The records of the live VM of this name as its keepers have them, and its entry.
    pub(crate) async fn read_live_vm(
        self: &Arc<Self>,
        name: &Name,
    ) -> Result<(Vec<Record>, Arc<VmSpec>)> {
        self.refresh_vm(name).await?;
        let uid = self.live_uid_of(name).ok_or_else(|| self.no_such_vm(name))?;
        let records = self.bundle(uid).await?;
        check_readable(&records)?;
        let Intent { spec, .. } = Record::find(&records).ok_or_else(changed_meanwhile)?;
        Ok((records, spec))
    }

    /// A drain leaves a stopped VM its disk, and would move it as soon as it ran.
    fn check_start(&self, records: &[Record], spec: &VmSpec) -> Result<()> {
        let (entry, fleet) = (VmEntry::of(records), &self.state.lock().index.fleet);
        let Standing::Admitted(ClaimHead { host, .. }, _) = entry.standing() else { return Ok(()) };
        let would_move = spec.on_host_lost == OnHostLost::Replace
            && spec.host.is_none()
            && spec.derived.owner.is_none()
            && spec.derived.loan.is_none();
        if !would_move || entry.should_run() || fleet.service(host) != Service::Draining {
            return Ok(());
        }
        Err(NodeError::Conflict(format!(
            "{host} is being drained, so {} would start afresh elsewhere and lose its disk; end \
             the drain with `shoal host cordon {host}`, or delete the VM and create it again",
            spec.name
        )))
    }

    /// Refuses a change that the VM's provider cannot carry out.
    pub(crate) fn check_provider(
        &self,
        records: &[Record],
        spec: &VmSpec,
        boots: bool,
    ) -> Result<()> {
        let fleet = &self.state.lock().index.fleet;
        for Claim { host, answer, .. } in records.iter().filter_map(Record::read) {
            let (Answer::Held(held), Some(fronted)) = (answer, fleet.hosts().get(&host)) else {
                continue;
            };
            let mut providers = fronted.host.providers.iter();
            let Some(provider) = providers.find(|one| one.name == held.provider) else { continue };
            // A boot asks as much of it as a stop.
            let power = if boots { Power::Stopped } else { spec.power };
            match provider.check_stop(&VmSpec { power, ..spec.clone() }) {
                // It may not have said what it can do.
                Err(_) if !provider.ready => {
                    return Err(NodeError::Unavailable(format!(
                        "the provider {} of {host} is not ready; try again when it is",
                        provider.name
                    )));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Stores a VM's records for a request that did not create it. The create may yet be withdrawn,
    /// and must not take this acknowledged write with it.
    pub(crate) async fn vouch(
        self: &Arc<Self>,
        name: &Name,
        uid: Uid,
        mut write: Write,
    ) -> Result<usize> {
        write.records = write.records.iter().map(Record::confirmed).collect();
        if Record::find::<Vouch>(&write.records).is_none() {
            write.records.push(Record::new(uid, &Vouch {}));
        }
        // If the withdrawal got here first, its mark may be on the way.
        self.replicate(name, Write { unless_withdrawn: Some(uid), ..write }).await
    }

    pub(crate) async fn update(
        self: &Arc<Self>,
        uid: Uid,
        spec: Arc<VmSpec>,
        how: Create,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let records = self.bundle(uid).await?;
        check_readable(&records)?;
        let Intent { spec: old, generation, .. } =
            Record::find(&records).ok_or_else(changed_meanwhile)?;
        // Before the entry's own faults, which may only come of the change that the caller missed.
        IfMatch::check(how.if_match, Intent::KIND, &old.name, Some(generation))?;
        // It may have been named by its alias.
        let (name, derived) = (old.name.clone(), old.derived.clone());
        let mut spec = VmSpec { name, derived, ..Arc::unwrap_or_clone(spec) };
        self.keep_vm_secrets(&mut spec, &old)?;
        old.check_update(&spec)?;
        if let Some(ttl) = spec.ttl.filter(|_| spec.ttl != old.ttl) {
            self.check_ttl(uid, &spec.name, ttl).await?;
        }
        self.rewrite(records, as_users_change(spec, &old), how, false).await
    }

    /// A `ttl` counts from a VM's placement, which is easily taken for from now.
    async fn check_ttl(self: &Arc<Self>, uid: Uid, name: &Name, ttl: Ttl) -> Result<()> {
        let Some(age) = self.vm_age(uid).await?.filter(|age| *age >= ttl.0) else { return Ok(()) };
        let age = format_duration(Duration::from_secs(age.as_secs().max(1)));
        let cause = format!(
            "{name} is {age} old, so {ttl} would delete it at once; give more than its age, or run \
             `shoal delete vm {name}`"
        );
        Err(Invalid::at(["ttl"], cause).into())
    }

    /// Writes the fields in which `spec` differs from the entry among these records.
    pub(crate) async fn rewrite(
        self: &Arc<Self>,
        mut records: Vec<Record>,
        spec: Arc<VmSpec>,
        how: Create,
        revives: bool,
    ) -> Result<(Stored<Vm>, Outcome)> {
        let old: Intent = Record::find(&records).ok_or_else(changed_meanwhile)?;
        let (uid, name) = (records[0].uid, old.spec.name.clone());
        IfMatch::check(how.if_match, Intent::KIND, &name, Some(old.generation))?;
        let entry = VmEntry::of(&records);
        let has_ended = matches!(entry.standing(), Standing::Admitted(_, copy) if copy.ended && copy.boot >= old.boot);
        let boots = spec.power == Power::Running
            && (old.spec.power == Power::Stopped || (revives && has_ended));
        let outcome =
            if old.spec == spec && !boots { Outcome::Unchanged } else { Outcome::Updated };
        if outcome == Outcome::Updated {
            if boots || spec.needs_stop() != old.spec.needs_stop() {
                self.check_provider(&records, &spec, boots)?;
            }
            if spec.sizing() != old.spec.sizing() {
                self.check_resize(&records, &spec, how.dry_run).await?;
            }
        }
        let boot = if boots { next_boot(&old, &entry) } else { old.boot };
        let new = Intent { spec, boot, generation: old.generation + 1, ..old.clone() };
        if how.dry_run {
            if outcome == Outcome::Updated {
                records.retain(|record| record.kind != Intent::KIND);
                records.push(Record::new(uid, &new));
            }
            let value = self.view(&records).ok_or_else(changed_meanwhile)?;
            return Ok((Stored { value, copies: 0 }, outcome));
        }
        let copies = match outcome {
            Outcome::Updated => {
                let event = self.event(Subject::vm(&name, uid), "updated", "updated".into());
                let write = Write::of(records).with_event(event);
                self.edit_vm(uid, &old, &new, how.if_match, write).await?
            }
            // Sent again, since the first try may have reached only one disk.
            _ => self.vouch(&name, uid, Write::of(records)).await?,
        };
        Ok((Stored { value: self.settled_view(uid, how).await?, copies }, outcome))
    }

    /// Stores an edit with the rest of `write`, and vouches for the VM as [`vouch`](Self::vouch) does.
    pub(crate) async fn edit_vm(
        self: &Arc<Self>,
        uid: Uid,
        old: &Intent,
        new: &Intent,
        if_match: Option<IfMatch>,
        mut write: Write,
    ) -> Result<usize> {
        write.records.retain(|record| ![Intent::KIND, Vouch::KIND].contains(&&*record.kind));
        write.records.push(Record::new(uid, &Vouch {}));
        let edit = Edit { uid, name: &old.spec.name, old, new, if_match };
        Ok(self.edit(edit, |_| write).await?.1)
    }
}

/// A member that a user changes is marked, so that its pool or task changes it back.
fn as_users_change(mut spec: VmSpec, old: &VmSpec) -> Arc<VmSpec> {
    if spec != *old {
        spec.derived.owner.iter_mut().for_each(|owner| owner.stamp = 0);
    }
    Arc::new(spec)
}

/// A host may have counted further than the intent, by starts that a merge has overruled or that
/// have yet to arrive here. While such a boot goes on, a start must not interrupt it with another.
pub(crate) fn next_boot(intent: &Intent, entry: &VmEntry) -> u32 {
    let boots = entry.replicas().map(|(_, copy)| copy.boot.saturating_add(copy.ended.into()));
    boots.fold(intent.boot.saturating_add(1), u32::max)
}
