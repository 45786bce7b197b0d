//! What a host and its providers say to each other. `wit/provider.wit` gives the meanings.

use std::sync::Arc;
use std::time::Duration;

use crate::life::Secret;
use crate::{Labels, Name, Resources, Uid, VmSpec};

/// A VM, as its host hands it to a provider.
#[derive(Clone, Debug)]
pub struct Order {
    pub uid: Uid,
    pub spec: Arc<VmSpec>,
    pub size: Resources,
    /// The key in the VM's `options` for this provider. It stays valid if the plugin is renamed.
    pub options: Option<Name>,
    pub boot: u32,
    pub has_run: bool,
    /// This boot has been seen to run.
    pub has_booted: bool,
    /// The provider's own reference, which replaces the spec's `image` for a catalogue image.
    pub image: Option<String>,
    /// The back end's id for its server group.
    pub group: Option<String>,
    /// The seed of the agent's SSH keys for this VM. It is never given to a provider.
    pub key_seed: Option<Secret>,
}

impl Order {
    /// Makes the order for a VM that has never been stepped.
    pub fn new(uid: Uid, spec: Arc<VmSpec>, size: Resources) -> Self {
        let (options, boot, has_run, has_booted, image, group, key_seed) = Default::default();
        Self { uid, spec, size, options, boot, has_run, has_booted, image, group, key_seed }
    }
}

/// The features that an agent gives a provider for its optional interfaces.
pub const GROUPS_FEATURE: &str = "groups";
pub const IMAGE_CACHE_FEATURE: &str = "image-cache";
pub const IMAGES_FEATURE: &str = "images";

/// A provider that lists this may be given another size for each boot of a VM.
pub const RESIZE_FEATURE: &str = "resize";

/// What a provider says of its back end: its features, capacity and images.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub backend: String,
    pub features: Vec<String>,
    pub capacity: Resources,
    pub simulated: bool,
    pub images: Vec<String>,
}

/// The state that a step asks a provider to move a VM toward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Running,
    Stopped,
    Deleted,
}

/// A VM's state, as its provider reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Absent,
    Starting,
    Running,
    Stopping,
    Stopped,
    Failed,
}

/// What a provider says of a VM after a step.
#[derive(Clone, Debug)]
pub struct Report {
    pub state: State,
    pub message: String,
    pub ip: Option<String>,
    pub image_fqn: Option<String>,
    pub details: Labels,
    pub again: Option<Duration>,
}

impl Report {
    pub fn went_down_with_host(&self) -> bool {
        self.details.get("host_shut_down").is_some_and(|value| value == "true")
    }
}

/// A VM that a provider has. The uid is text, since it may be one that no agent wrote.
#[derive(Clone, Debug)]
pub struct Owned {
    pub uid: String,
    pub size: Resources,
}

/// Why a call to a provider failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProviderError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NoRoom(String),
    /// The outcome is unknown, or the fault may pass. This is also what a trap or a timeout
    /// becomes, since the call may have had its effect.
    #[error("{0}")]
    TryAgain(String),
    #[error("{0}")]
    Failed(String),
}
