//! The images that hosts have on their disks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp};

/// A request to remove unused images from hosts' caches.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PruneRequest {
    /// The hosts to prune. Empty means all hosts.
    #[serde(default)]
    pub hosts: Vec<Name>,
    /// Say what would go, and remove nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// The images that hosts have, or those that a prune removed from them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageCaches {
    pub caches: Vec<ImageCache>,
}

/// One provider's images on one host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageCache {
    pub host: Name,
    /// The provider that has the images. None for the images that a host lists on behalf of
    /// providers that give no details of them.
    pub provider: Option<Name>,
    pub images: Vec<CachedImage>,
    /// Why the host gave no answer.
    pub error: Option<String>,
}

/// One image in a provider's cache.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CachedImage {
    pub image: String,
    /// The disk space that the image takes.
    pub size_bytes: Option<u64>,
    pub used_at: Option<Timestamp>,
    /// The VMs that need the image, by name. One that the cluster does not know is given by its
    /// uid.
    pub used_by: Vec<String>,
    /// Whether the image's download has yet to finish.
    pub partial: bool,
}
