//! Refuses an edit that the VM's host cannot carry out, or that would cost the VM its disk.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Answer, Claim};
use shoal_cluster::{ClaimHead, PlacementState, Record, VmEntry};
use shoal_model::document::Invalid;
use shoal_model::life::Ttl;
use shoal_model::upkeep::Service;
use shoal_model::{Name, OnHostLost, Power, Uid, VmSpec, format_duration};

use super::VmAdmission;
use crate::error::{NodeError, Result};
use crate::rpc::{Request, ResizeRefusal, Response};

impl VmAdmission {
    /// Refuses a start that would cost the VM its disk. A drain leaves a stopped VM its disk, and
    /// would move the VM as soon as it ran.
    pub(super) fn check_start(&self, records: &[Record], spec: &VmSpec) -> Result<()> {
        let (entry, fleet) = (VmEntry::of(records), &self.ledger.index().fleet);
        let PlacementState::Admitted(ClaimHead { host, .. }, _) = entry.placement_state() else {
            return Ok(());
        };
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

    /// Refuses a stop or a boot that the VM's provider cannot carry out.
    pub(crate) fn check_provider(
        &self,
        records: &[Record],
        spec: &VmSpec,
        boots: bool,
    ) -> Result<()> {
        let fleet = &self.ledger.index().fleet;
        for Claim { host, answer, .. } in records.iter().filter_map(Record::read) {
            let (Answer::Admitted(copy), Some(advertised)) = (answer, fleet.hosts().get(&host))
            else {
                continue;
            };
            let mut providers = advertised.host.providers.iter();
            let Some(provider) = providers.find(|it| it.name == copy.provider) else { continue };
            // Another boot needs the same feature of a provider as a stop does.
            let power = if boots { Power::Stopped } else { spec.power };
            match provider.check_stop(&VmSpec { power, ..spec.clone() }) {
                // A provider that is not ready may never have said what it can do.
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

    /// Refuses a `ttl` that the VM has used up already. A `ttl` counts from a VM's placement, and
    /// users easily take it to count from now.
    pub(super) async fn check_ttl(&self, uid: Uid, name: &Name, ttl: Ttl) -> Result<()> {
        let Some(age) = self.queries.age(uid).await?.filter(|age| *age >= ttl.0) else {
            return Ok(());
        };
        let age = format_duration(Duration::from_secs(age.as_secs().max(1)));
        let cause = format!(
            "{name} is {age} old, so {ttl} would delete it at once; give more than its age, or run \
             `shoal delete vm {name}`"
        );
        Err(Invalid::at(["ttl"], cause).into())
    }

    /// Refuses the size in `new`, unless the VM of these records can have it at its next boot.
    ///
    /// The error is `Invalid` where the host has said no, and `Unavailable` where it has not
    /// answered. Except in a dry run, the host holds the room for a few seconds, until the edit
    /// reaches it.
    pub(super) async fn check_resize(
        &self,
        records: &[Record],
        new: &Arc<VmSpec>,
        dry_run: bool,
    ) -> Result<()> {
        let entry = VmEntry::of(records);
        let (PlacementState::Admitted(..) | PlacementState::Unanswered(_), Some(target)) =
            (entry.placement_state(), &entry.target)
        else {
            return Ok(self.scheduler.validate(new).await?);
        };
        let (name, host) = (&new.name, &target.host);
        let resize = Request::Resize { uid: records[0].uid, sizing: new.sizing(), dry_run };
        match self.peers.call_if_in_sight(target.agent, resize).await {
            Some(Response::Done) => Ok(()),
            Some(Response::NotResized(ResizeRefusal::Invalid { field, cause })) => {
                Err(Invalid::at([&*field], cause).into())
            }
            Some(Response::NotResized(ResizeRefusal::NotNow(cause))) => {
                Err(NodeError::Unavailable(format!(
                    "{name} cannot be resized now: {cause}; try again when it is ready"
                )))
            }
            _ => Err(NodeError::Unavailable(format!(
                "{name} cannot be resized now: its host, {host}, does not answer; try again when it does"
            ))),
        }
    }
}
