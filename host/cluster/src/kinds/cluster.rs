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
    /// None for the founder.
    pub sponsor: Option<Sponsor>,
}

/// The member that let another in, with its signature on that.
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
/// The member's own records are marked. This tells one that left from one not yet heard of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Departure {
    pub name: Name,
    pub key: Digest,
    /// An operator has vouched that it is gone. Otherwise its machine joined again as a new member.
    pub forgotten: bool,
    /// It was a member of the cluster that this one was restored from.
    #[serde(default)]
    pub restored: bool,
}

impl Body for Departure {
    const KIND: &'static str = "departure";
}

/// What an agent says of itself and its hosts, under its member's uid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Advert {
    /// Zero is written for it when it joins, and the rest by itself.
    pub sequence: u64,
    /// Where it is dialled. None if it is outbound only.
    pub address: Option<String>,
    pub version: String,
    pub policy: Option<PolicyTag>,
    /// Why it has no policy.
    pub policy_fault: Option<String>,
    pub hosts: Vec<Arc<HostAdvert>>,
}

/// The policy that an agent uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyTag {
    pub name: Name,
    pub code: Digest,
    /// Of the whole choice, settings included.
    pub stamp: Digest,
}

impl Body for Advert {
    const KIND: &'static str = "advert";
    const IS_TOLERANT: bool = true;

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
    /// The agent that took such a request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<MemberId>,
    /// The token that its account was created with, if it comes of a rotation.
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

/// Revokes every token that descends from these first ones, even from a rotation that the delete
/// did not see. An account has several only if it was created apart. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountDeletion {
    pub first_tokens: Vec<Uid>,
}

impl Body for AccountDeletion {
    const KIND: &'static str = "account-deletion";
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
