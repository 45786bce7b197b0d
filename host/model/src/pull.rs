//! Fetching an image to hosts before any VM needs it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    pub image: String,
    /// None for all.
    #[serde(default)]
    pub hosts: Vec<Name>,
    pub provider: Option<Name>,
    /// An earlier reply's, to follow that pull.
    pub id: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    pub id: Name,
    pub image: String,
    /// No host is still pulling.
    pub done: bool,
    pub hosts: Vec<HostPull>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostPull {
    pub host: Name,
    pub provider: Name,
    #[serde(flatten)]
    pub progress: PullProgress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullProgress {
    pub state: PullState,
    pub percent: Option<u8>,
    pub message: String,
    pub image_fqn: Option<String>,
}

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
