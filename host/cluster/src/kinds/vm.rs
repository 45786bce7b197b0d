//! The records of a VM.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_model::life::{Reach, Secret, Ttl};
use shoal_model::{
    Digest, Labels, MemberId, Name, Phase, Reason, Rejection, Resources, Size, Sizing, Stopwatch,
    Timestamp, VmSpec, Want, is_default,
};

use super::{NextSize, Resize};
use crate::Body;

/// What a user asked of a VM. Written by the agent that took the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    #[serde(deserialize_with = "shoal_model::exact")]
    pub spec: Arc<VmSpec>,
    pub generation: u64,
    /// The VM's boot number. It is raised by each start after a stop, so that a host which missed
    /// both still boots it again.
    pub boot: u32,
    pub writer: MemberId,
    pub created_at: Timestamp,
    /// Lets a repeated create find the VM that it made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
}

impl Body for Intent {
    const KIND: &'static str = "vm";

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }

    fn name(&self) -> Option<String> {
        Some(self.spec.name.to_string())
    }
}

/// Orders the assignments of one VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AssignmentId {
    /// Raised when a host or the placer is given up on. A copy from an earlier term may still
    /// exist.
    pub term: u64,
    pub placer: MemberId,
    pub attempt: u64,
}

impl AssignmentId {
    /// Sorts below every id that a placer writes.
    pub const NONE: Self = Self { term: 0, placer: MemberId([0; 6]), attempt: 0 };
}

/// Where a VM goes, or why it goes nowhere yet. Written by its placer alone.
///
/// Every VM has one from its first write, so a placer never has to guess whether it sent one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AssignmentId,
    pub at: Timestamp,
    pub decision: Decision,
}

/// What a placer decided: to send the VM to a host, or to queue it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Sent {
        target: Target,
        /// The policy that chose the host. `None` if the VM went back to a host that already had
        /// it.
        policy: Option<Name>,
    },
    Queued {
        reason: String,
        message: String,
        rejections: Vec<Rejection>,
        /// The room that the VM waits for, so that every placer can leave that room free.
        wants: Vec<Want>,
        /// The host being emptied for the VM, unless that is where the VM is nearest to fitting.
        reserves: Option<Name>,
    },
}

/// The host that a VM is assigned to, and the VM's size there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub host: Name,
    pub agent: MemberId,
    pub size: Resources,
}

impl Body for Assignment {
    const KIND: &'static str = "assignment";

    fn rank(&self) -> [u64; 3] {
        [self.id.term, self.id.placer.to_u64(), self.id.attempt]
    }
}

/// A host's answer to an assignment, and how the VM is doing. Written by that host alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub host: Name,
    pub agent: MemberId,
    pub answers: AssignmentId,
    pub sequence: u64,
    pub at: Timestamp,
    pub answer: Answer,
}

/// Whether a host has admitted a VM, refused it, or released its copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    #[serde(rename = "held")]
    Admitted(Box<CopyStatus>),
    Refused(Rejection),
    /// The host's copy gave way to another, and is gone.
    Released,
}

/// How a copy gives way to a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Yielded {
    /// The copy is being removed, and that is never undone.
    Leaving,
    /// The copy is stopped, and its disk stays.
    Kept,
}

/// The state of one copy of a VM, as its host reports it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyStatus {
    pub provider: Name,
    pub simulated: bool,
    /// The room that the host has booked for this copy.
    pub size: Resources,
    /// What the VM's spec asked for when this boot was given its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
    /// The resize that is under way. None while `size` is just what its provider is given, and no
    /// other size is asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resize: Option<Box<Resize>>,
    /// The entry of its catalogue image's `refs` that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_ref: Option<String>,
    /// The back end's id for its server group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group_id: Option<String>,
    /// The seed of the agent's SSH keys for this guest. It is drawn when the VM is admitted, so a
    /// host that was forgotten before then cannot know it. A guest made by release 0.1.0 has no
    /// seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_seed: Option<Secret>,
    /// Follows `Intent::boot`. The provider is given this plus `restart_count` and `skipped_boots`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot: u32,
    /// How many boot numbers were skipped after an adoption, since the former member may have used
    /// them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped_boots: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarted_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reach: Reach,
    /// Its guest has still not answered, long after this boot began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_overdue: bool,
    /// The `ttl` that a pool's member has outlived. The pool ends it, within its update's bounds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outlived: Option<Ttl>,
    /// The exit code of this boot's startup script.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_run: bool,
    /// This boot has stopped or failed, and needs no more steps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub yielded: Option<Yielded>,
    pub phase: Phase,
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ip: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_fqn: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub details: Labels,
    pub scheduled_at: Timestamp,
    /// Time since the host admitted the VM. Only that host can read this stopwatch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub age: Option<Stopwatch>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// When it last became or ceased to be ready.
    pub ready_changed_at: Timestamp,
}

impl CopyStatus {
    /// What its provider is given in this boot.
    pub fn current_size(&self) -> &Resources {
        self.resize.as_ref().map_or(&self.size, |resize| &resize.current)
    }

    /// What the spec asked for when this boot was given its size. If that was not recorded, it is
    /// worked out from the actual size, for the fields that the spec now gives.
    pub fn given_sizing(&self, mut asked: Sizing) -> Sizing {
        let size = self.current_size();
        asked.cpu.iter_mut().for_each(|cpu| cpu.0 = size.cpu);
        asked.memory.iter_mut().for_each(|memory| memory.0.mib = size.memory_mib);
        asked.disk = (size.disk_mib > 0).then_some(Size { mib: size.disk_mib });
        self.sizing.unwrap_or(asked)
    }

    pub fn next_size(&self) -> Option<&NextSize> {
        self.resize.as_ref()?.next.as_ref()
    }

    /// Whether this boot was cut short, in which case `restart = "on-failure"` restarts the VM.
    pub fn was_interrupted(&self) -> bool {
        self.phase == Phase::Failed || self.reason == Reason::HostShutDown
    }
}

impl Body for Claim {
    const KIND: &'static str = "claim";

    fn part(&self) -> String {
        format!("{}/{}", self.agent, self.host)
    }

    fn rank(&self) -> [u64; 3] {
        [self.sequence, 0, 0]
    }
}

/// A request to delete. It frees the name at once; the VM's host writes the mark when it is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deletion {
    pub at: Timestamp,
    /// The VM's pool or task no longer needs it, so its host lets it finish if it is busy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_graceful: bool,
}

impl Deletion {
    /// A deletion that does not wait for a busy VM to finish.
    pub fn immediate(at: Timestamp) -> Self {
        Self { at, is_graceful: false }
    }
}

impl Body for Deletion {
    const KIND: &'static str = "deletion";

    fn rank(&self) -> [u64; 3] {
        [(!self.is_graceful).into(), 0, 0]
    }
}

/// A create that reached some keepers and then failed. It frees the name and hides the VM.
///
/// It is not a delete mark, because another agent may have found the VM on a keeper and
/// acknowledged the create.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withdrawal {}

impl Body for Withdrawal {
    const KIND: &'static str = "withdrawal";
}

/// An agent has acknowledged a repeat or an update of this VM, which beats a [`Withdrawal`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vouch {}

impl Body for Vouch {
    const KIND: &'static str = "vouch";
}
