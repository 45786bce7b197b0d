//! What a request, or an entry as it stands, will destroy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// One VM that goes, with its disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    pub vm: Name,
    /// The host that has the disk.
    pub host: Name,
    pub reason: String,
    /// Whether the VM is busy, and so goes only once it has finished.
    pub busy: bool,
}

/// Sorts shorter names first, so that `ci-2` comes before `ci-10`.
pub fn sort_by_name(losses: &mut [Loss]) {
    losses.sort_by(|a, b| (a.vm.len(), &a.vm, &a.host).cmp(&(b.vm.len(), &b.vm, &b.host)));
}
