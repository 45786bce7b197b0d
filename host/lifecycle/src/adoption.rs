//! Takes over a VM that an earlier member left on the same machine.

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::CopyStatus;
use shoal_model::life::Reach;
use shoal_model::{Power, Reason, Resources};

use crate::vm::LocalVm;

/// More boots than a former member can have made without news of them reaching a peer.
const UNHEARD_BOOTS: u32 = 100_000;

/// Whether an adopted VM's guest may still be running. A provider boots a VM only for a number that
/// is higher than its last, which an adopter cannot know. So the adopter skips ahead, but not while
/// that would reboot a guest that still runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Adoption {
    MayRun,
    HasEnded,
}

impl LocalVm {
    /// Turns a record that was just made into that of an adopted VM. `last` is the former member's
    /// last claim, and `listed` the size that the provider gives for the VM.
    pub fn adopt(&mut self, last: Option<CopyStatus>, listed: &Resources, can_resize: bool) {
        self.status.sizing = None;
        // The guest has its keys already, and they do not come from a seed that is drawn now.
        self.status.key_seed = None;
        if let Some(status) = last.filter(|status| status.provider == self.status.provider) {
            // The former member may not have carried out a stop that it was asked for.
            let was_stopped = status.reason == Reason::Stopped || status.yielded.is_some();
            self.power = if was_stopped { Power::Stopped } else { Power::Running };
            self.status = status;
            self.status.ended &= !was_stopped;
        }
        self.is_adopted = true;
        self.recall_size(listed, can_resize);
        // The script may have begun with no word of that in the ledger, and must not run twice.
        if self.spec.startup.is_some() && matches!(self.status.reach, Reach::Waiting(_)) {
            self.status.reach = Reach::ScriptRuns;
        }
        self.adoption = Some(Adoption::MayRun);
    }

    pub(crate) fn skip_unheard_boots(&mut self) {
        if self.adoption.take_if(|adoption| *adoption == Adoption::HasEnded).is_some() {
            self.status.skipped_boots = self.status.skipped_boots.saturating_add(UNHEARD_BOOTS);
        }
    }
}
