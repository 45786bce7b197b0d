//! What the cluster adds to a VM's entry. It travels with the entry, and users neither give nor see
//! it.
//!
//! It is part of the spec, so an agent that does not know one of its keys leaves the VM alone.

use serde::{Deserialize, Serialize};

use crate::custody::Custody;
use crate::image::Refs;
use crate::offer::Loan;
use crate::pool::GroupPolicy;
use crate::{Name, Uid};

/// The key under which a stored entry holds [`Derived`].
pub(crate) const DERIVED_KEY: &str = "_derived";

/// The fields that the cluster adds to a VM's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Derived {
    /// Each provider's reference for the VM's `image`, if that image is in the catalogue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refs: Option<Refs>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Box<Owner>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loan: Option<Box<Loan>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custody: Option<Box<Custody>>,
}

/// The pool or task that made a replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// The owner's uid. For a pool inside a task, this is the task's uid.
    pub uid: Uid,
    pub name: Name,
    pub is_task: bool,
    /// The name of the replica's pool, if any. In a task, this is the pool's name within the task.
    pub pool: Option<Name>,
    /// The owner's generation and its writer, when the VM was made or last changed.
    pub rank: [u64; 2],
    /// A fingerprint of the fields that cannot change in place.
    pub revision: u64,
    /// A fingerprint of the fields that change in place. It is zero once a user has changed the VM.
    #[serde(rename = "stamp")]
    pub in_place: u64,
    /// A fingerprint of the catalogue's references for the VM's image.
    pub refs: u64,
    /// How many replicas in a row failed before this one took their place.
    #[serde(rename = "setbacks")]
    pub prior_failures: u32,
}

/// The server group that a replica belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Name,
    pub policy: GroupPolicy,
}

impl Group {
    /// The key of a server group's label. The space keeps this key from colliding with a user's
    /// label, whose key cannot have one.
    pub const LABEL: &str = "server group";

    /// A label for the group, so that its VMs are counted on each host like any labelled VMs.
    pub fn label(&self) -> (String, String) {
        (Self::LABEL.into(), self.name.to_string())
    }
}
