//! The records of pools, tasks and images.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_model::image::ImageSpec;
use shoal_model::object::Spec;
use shoal_model::task::TaskSpec;
use shoal_model::{Digest, MemberId, Name, Timestamp};

use super::Deletion;
use crate::Body;

/// What a user asked of an object. Written by the agent that took the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "S: Deserialize<'de>"))]
pub struct Declared<S> {
    #[serde(deserialize_with = "shoal_model::exact")]
    pub spec: Arc<S>,
    pub generation: u64,
    pub writer: MemberId,
    pub created_at: Timestamp,
    pub at: Timestamp,
    /// Copies of the catalogue images that the spec names, in case they leave the catalogue.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "shoal_model::exact"
    )]
    pub images: Vec<ImageSpec>,
    /// Lets a repeated create find the object that it made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
}

impl<S: Spec> Body for Declared<S> {
    const KIND: &'static str = S::KIND;

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }

    fn name(&self) -> Option<String> {
        Some(self.spec.name().to_string())
    }
}

/// An object's [`Deletion`]. It frees the name at once; the mark follows once its members are gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectDeletion {
    /// The object's kind.
    pub of: String,
    pub at: Timestamp,
}

impl Body for ObjectDeletion {
    const KIND: &'static str = Deletion::KIND;

    fn part(&self) -> String {
        self.of.clone()
    }
}

/// What only its controller knows of a pool or a task. The rest of its status is worked out on
/// read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ControllerNote {
    pub sequence: u64,
    pub at: Timestamp,
    /// The spec generation that the controller has observed, and that generation's writer.
    pub observed: [u64; 2],
    /// This hash covers the task's secrets, so users are shown `public_hash` instead.
    pub resources_hash: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_hash: Option<String>,
    /// The owner's images, as the catalogue last had them.
    #[serde(deserialize_with = "shoal_model::exact")]
    pub images: Vec<ImageSpec>,
    /// Current problems, keyed by the name of the pool or of the task's replica.
    pub troubles: BTreeMap<Name, Trouble>,
    /// When each condition took its value.
    pub since: BTreeMap<String, (bool, Timestamp)>,
}

/// A problem that keeps a pool or a task's replica from matching its spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub reason: String,
    pub message: String,
}

impl ControllerNote {
    /// Records that the host has all the members of this task, as of the observed generation.
    pub fn set_resources(&mut self, task: &TaskSpec) {
        let hash = Some(task.resources_hash());
        if self.resources_hash != hash || self.public_hash.is_none() {
            (self.resources_hash, self.public_hash) = (hash, Some(task.public_hash(self.observed)));
        }
    }
}

impl Trouble {
    /// An outdated member stays, since its replacement is not possible.
    pub const BLOCKED: &str = "blocked";
    /// An outdated member stays until a host has its replacement's image.
    pub const PULLING: &str = "pulling";

    /// Whether this trouble only delays an update, and leaves the replicas' health unchanged.
    pub fn is_delay(&self) -> bool {
        [Self::BLOCKED, Self::PULLING].contains(&&*self.reason)
    }
}

impl Body for ControllerNote {
    const KIND: &'static str = "note";

    fn rank(&self) -> [u64; 3] {
        [self.sequence, 0, 0]
    }
}
