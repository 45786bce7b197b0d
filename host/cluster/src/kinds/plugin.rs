//! The records of plugins: those that are stored, and the policy that is in force.

use serde::{Deserialize, Serialize};
use shoal_model::plugin::Shape;
use shoal_model::policy::PolicyChoice;
use shoal_model::{Digest, MemberId, Name, Timestamp, Uid};

use crate::Body;

/// One generation of the cluster's policy. The highest is in force, and the rest are its history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySetting {
    pub choice: PolicyChoice,
    /// The digest of its code; a built-in's is that of the writer's release.
    pub code: Digest,
    pub generation: u64,
    pub writer: MemberId,
    pub account: Name,
    pub at: Timestamp,
    /// If this is a rollback, the generation that it restores.
    pub restores: Option<u64>,
}

impl PolicySetting {
    pub const UID: Uid = Uid { origin: 0, counter: 1 };
    /// How many generations are kept. Generation N overwrites generation N - `KEPT`.
    pub const KEPT: u64 = 50;
}

impl Body for PolicySetting {
    const KIND: &'static str = "policy";

    fn part(&self) -> String {
        (self.generation % Self::KEPT).to_string()
    }

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}

/// The policy that runs beside the live one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShadowSetting {
    /// `None` once the shadow policy is stopped.
    pub choice: Option<PolicyChoice>,
    pub generation: u64,
    pub writer: MemberId,
    pub account: Name,
    pub at: Timestamp,
}

impl ShadowSetting {
    pub const UID: Uid = Uid { origin: 0, counter: 3 };
}

impl Body for ShadowSetting {
    const KIND: &'static str = "shadow";

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}

/// A name for code that the cluster stores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pushed {
    pub name: Name,
    pub shape: Shape,
    pub generation: u64,
    pub writer: MemberId,
    pub account: Name,
    pub created_at: Timestamp,
    pub at: Timestamp,
    /// Lets a repeated create find the plugin that it made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
}

impl Body for Pushed {
    const KIND: &'static str = "plugin";

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }

    fn name(&self) -> Option<String> {
        Some(self.name.to_string())
    }
}
