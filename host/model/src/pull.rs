//! Fetching an image to hosts before any VM needs it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// A request to fetch an image to hosts, or to follow a pull that has begun.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    pub image: String,
    /// The hosts to fetch the image to. Empty means all hosts.
    #[serde(default)]
    pub hosts: Vec<Name>,
    pub provider: Option<Name>,
    /// The `id` of an earlier reply, to follow that pull.
    pub id: Option<Name>,
}

/// The progress of fetching one image to hosts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    pub id: Name,
    pub image: String,
    /// Whether every host has stopped pulling.
    pub done: bool,
    pub hosts: Vec<HostPull>,
}

/// The progress of a pull on one provider of one host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostPull {
    pub host: Name,
    pub provider: Name,
    #[serde(flatten)]
    pub progress: PullProgress,
}

/// How far one provider has got with a pull.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullProgress {
    pub state: PullState,
    pub percent: Option<u8>,
    pub message: String,
    pub image_fqn: Option<String>,
}

/// Whether a provider's pull is under way, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PullState {
    Pulling,
    Done,
    /// The provider takes no such reference, which may be meant for another.
    Refused,
    #[serde(other)]
    Failed,
}

impl PullProgress {
    pub fn new(state: PullState, message: impl Into<String>) -> Self {
        Self { state, percent: None, message: message.into(), image_fqn: None }
    }
}
