//! The kinds of record, each with its one writer and its rule for merging.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_model::policy::PolicyChoice;
use shoal_model::{
    Digest, HostAdvert, Labels, MemberId, Name, Phase, Rejection, Resources, Timestamp, Uid, VmSpec,
};

use crate::Body;

/// What a user asked of a VM. Written by the agent that took the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub spec: Arc<VmSpec>,
    pub generation: u64,
    /// Raised by each start after a stop, so that a host which missed both still boots it again.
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
    pub term: u64,
    pub placer: MemberId,
    pub attempt: u64,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Sent { target: Target, policy: Name },
    Queued { reason: String, message: String, rejections: Vec<Rejection> },
}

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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Held(Box<Held>),
    Refused(Rejection),
}

/// A VM on its host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub provider: Name,
    pub simulated: bool,
    pub size: Resources,
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub ip: Option<String>,
    pub image_fqn: Option<String>,
    pub details: Labels,
    pub scheduled_at: Timestamp,
    pub started_at: Option<Timestamp>,
    /// When it last became or ceased to be ready.
    pub ready_changed_at: Timestamp,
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
}

impl Body for Deletion {
    const KIND: &'static str = "deletion";
}

/// An agent's key on the member list. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: Name,
    pub key: Digest,
    pub joined_at: Timestamp,
}

impl Body for Member {
    const KIND: &'static str = "member";

    fn name(&self) -> Option<String> {
        Some(self.name.to_string())
    }
}

/// What an agent says of itself and its hosts, under its member's uid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    /// Zero is written for it when it joins, and the rest by itself.
    pub sequence: u64,
    pub address: String,
    pub version: String,
    /// The name of the policy that it uses, and the digest of the whole choice.
    pub policy: Option<(Name, Digest)>,
    pub hosts: Vec<Arc<HostAdvert>>,
}

impl Body for Advert {
    const KIND: &'static str = "advert";

    fn rank(&self) -> [u64; 3] {
        [self.sequence, 0, 0]
    }
}

/// The cluster's policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySetting {
    pub choice: PolicyChoice,
    pub generation: u64,
    pub writer: MemberId,
    pub at: Timestamp,
}

impl PolicySetting {
    pub const UID: Uid = Uid { origin: 0, counter: 1 };
}

impl Body for PolicySetting {
    const KIND: &'static str = "policy";

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}

/// An account's token, by its hash. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub account: Name,
    pub hash: Digest,
}

impl Body for Token {
    const KIND: &'static str = "token";
}

/// Leave to join, named by its secret's hash. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub hash: Digest,
    pub uses: u32,
    pub expires_at: Timestamp,
}

impl Body for Invitation {
    const KIND: &'static str = "invitation";

    fn name(&self) -> Option<String> {
        Some(self.hash.hex())
    }
}

/// One use of an invitation. It is a name, so that keepers give each use out once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub invitation: Uid,
    pub number: u32,
    /// The hash of a secret that only the host that took it has.
    pub holder: Digest,
}

impl Body for Seat {
    const KIND: &'static str = "seat";

    fn name(&self) -> Option<String> {
        Some(format!("{}/{}", self.invitation, self.number))
    }
}
