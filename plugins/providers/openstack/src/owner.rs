//! The marks that tell this host's servers and groups from all else in a project.

use sha2::{Digest, Sha256};
use shoal_sdk::agent::context;

pub(crate) const VM_TAG: &str = "shoal-vm-";

/// The tag of this host's servers. It is a digest because a tag has at most 60 characters.
pub(crate) fn tag() -> String {
    format!("shoal-{}", digest([&*context::cluster_id(), &*context::host_name()]))
}

/// The start of the names of this host's server groups. Groups take no tags, so their names carry
/// the mark.
pub(crate) fn group_prefix() -> String {
    tag() + "-"
}

/// The first 96 bits of the SHA-256 of `parts`, in hex.
pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let add = |hash: Sha256, part| hash.chain_update(part).chain_update([0]);
    let hash = parts.into_iter().fold(Sha256::new(), add).finalize();
    hash.iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}
