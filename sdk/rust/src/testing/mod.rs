//! Tests plugins natively, with plain `cargo test`. None of this is in a built plugin.
//!
//! For a policy, describe a [`request`] and some [`host`]s, and call [`decide`]. For a provider,
//! script an [`Agent`] and step a [`vm`]. All state belongs to the test's thread, so tests run in
//! parallel.

mod agent;
mod decision;
mod host;
pub(crate) mod imports;
mod request;
mod vm;

pub use agent::{Agent, output, response};
pub use decision::{Decision, decide};
pub use host::{HostBuilder, host};
pub use request::{RequestBuilder, request};
#[doc(no_inline)]
pub use serde_json::json;
pub use vm::{VmBuilder, vm};

/// The size of a VM that gives none, as on a host with no `[defaults]`.
const DEFAULT_SIZE: crate::policy::Size =
    crate::policy::Size { cpu: 4, memory_mib: 8 << 10, disk_mib: 0 };

/// A size as a manifest entry has it.
fn size_text(mib: u64) -> String {
    match mib {
        1.. if mib.is_multiple_of(1 << 20) => format!("{}TiB", mib >> 20),
        1.. if mib.is_multiple_of(1 << 10) => format!("{}GiB", mib >> 10),
        _ => format!("{mib}MiB"),
    }
}
