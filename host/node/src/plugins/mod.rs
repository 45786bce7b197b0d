//! Plugins' code, and the policy that is loaded from it.

mod code;
mod policy;

pub use code::CodeStore;
pub(crate) use code::UNUSED_CODE_GRACE;
pub(crate) use policy::{ActivePolicy, LoadedPolicy, PolicyLoader};
