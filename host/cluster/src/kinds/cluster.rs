//! The records of the cluster itself: who is in it, and how it is set.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_model::account::Roles;
use shoal_model::{Digest, HostAdvert, MemberId, Name, Timestamp, Uid};

use crate::Body;

/// An agent's key on the member list. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: Name,
    pub key: Digest,
    pub joined_at: Timestamp,
    /// The member that let this one join. None for the founder.
    pub sponsor: Option<Sponsor>,
}

/// The member that let another member join, with its signature on that join.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sponsor {
    pub member: MemberId,
    pub seal: String,
}

impl Body for Member {
    const KIND: &'static str = "member";

    fn name(&self) -> Option<String> {
        Some(self.name.to_string())
    }
}

/// A key that is off the member list for good. It never changes.
///
/// The member's own records get a delete mark, so this record is what distinguishes a member that
/// left from a member that this agent has not heard of yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Departure {
    pub name: Name,
    pub key: Digest,
    /// An operator has vouched that the member is gone. Otherwise its machine joined again as a new
    /// member.
    pub forgotten: bool,
    /// The member belonged to the cluster that this one was restored from.
    #[serde(default)]
    pub restored: bool,
}

impl Body for Departure {
    const KIND: &'static str = "departure";
}

/// What an agent says of itself and its hosts, under its member's uid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    /// The inviter writes sequence 0 when the agent joins. The agent itself writes every later one.
    pub sequence: u64,
    /// The address at which peers dial the agent. `None` if the agent is outbound only.
    pub address: Option<String>,
    pub version: String,
    pub policy: Option<PolicyTag>,
    /// Why the agent has no policy.
    pub policy_fault: Option<String>,
    pub hosts: Vec<Arc<HostAdvert>>,
}

/// The policy that an agent uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyTag {
    pub name: Name,
    pub code: Digest,
    /// A digest of the whole policy choice, including its settings.
    pub stamp: Digest,
}

impl Body for Advert {
    const KIND: &'static str = "advert";

    fn rank(&self) -> [u64; 3] {
        [self.sequence, 0, 0]
    }
}

/// One of the cluster's settings. Each merges alone, so changes to two keys both survive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: serde_json::Value,
    pub generation: u64,
    pub writer: MemberId,
}

impl Setting {
    pub const UID: Uid = Uid { origin: 0, counter: 2 };
}

impl Body for Setting {
    const KIND: &'static str = "setting";

    fn part(&self) -> String {
        self.key.clone()
    }

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}

/// An account's token, by its hash. It never changes, so nothing can undo its revocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub account: Name,
    pub hash: Digest,
    pub roles: Roles,
    pub generation: u64,
    pub created_at: Timestamp,
    pub created_by: Option<Name>,
    pub expires_at: Option<Timestamp>,
    /// Lets a repeated request find the token that it issued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
    /// The agent that took the request, if `request` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<MemberId>,
    /// If this token came from a rotation, the token that its account was created with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Uid>,
}

impl Body for Token {
    const KIND: &'static str = "token";

    fn rank(&self) -> [u64; 3] {
        self.writer.map_or([0; 3], |writer| [1, writer.to_u64(), 0])
    }

    fn name(&self) -> Option<String> {
        Some(self.account.to_string())
    }
}

/// Revokes every token that descends from `first_tokens`, even by a rotation that the delete did
/// not see. An account has several first tokens only if agents created it independently. This
/// record never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountDeletion {
    pub first_tokens: Vec<Uid>,
}

impl Body for AccountDeletion {
    const KIND: &'static str = "account-deletion";
}

/// Permission to join the cluster, named by the hash of its secret. It never changes.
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

/// One use of an invitation. Each use has a name, so that keepers grant it only once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InvitationUse {
    pub invitation: Uid,
    pub number: u32,
    /// The hash of a secret that is known only to the host that took this use of the invitation.
    pub holder: Digest,
}

impl Body for InvitationUse {
    const KIND: &'static str = "seat";

    fn name(&self) -> Option<String> {
        Some(format!("{}/{}", self.invitation, self.number))
    }
}
