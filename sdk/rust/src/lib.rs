//! Write shoal plugins in Rust.
//!
//! A plugin is a `cdylib` for `wasm32-unknown-unknown` that implements [`policy::Policy`] or
//! [`provider::Provider`], and names its type in [`export_policy!`] or [`export_provider!`].

#[doc(hidden)]
pub mod bindings;
pub mod host;
mod json;
pub mod log;
pub mod policy;
pub mod provider;
