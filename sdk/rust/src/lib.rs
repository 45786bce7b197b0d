//! Write shoal plugins in Rust.
//!
//! | To | Use |
//! |---|---|
//! | Rank hosts for a VM | [`policy::Policy`] and [`export_policy!`] |
//! | Start and remove VMs | [`provider::Provider`] and [`export_provider!`] |
//! | Run programs, call APIs and keep state in a provider | [`agent`] |
//! | Log | [`debug!`], [`info!`], [`warn!`] and [`error!`] |
//! | Test either kind with `cargo test` | [`testing`] |
//!
//! `shoal plugin new NAME --kind policy`, or `provider`, makes a project that is ready to build.
//!
//! # Stability
//!
//! Structs may gain fields, so make them with their constructors. An enum that a plugin must
//! handle in full, such as [`provider::Goal`], never gains a variant. Traits gain only methods
//! that have a default.

pub mod agent;
pub mod log;
mod parse;
pub mod policy;
pub mod provider;
#[cfg(not(target_family = "wasm"))]
pub mod testing;

// Public only for the export macros.
#[cfg(target_family = "wasm")]
#[doc(hidden)]
#[path = "wasm/mod.rs"]
pub mod __wasm;

// The two have the same functions: one calls the agent, and the other stands in for it.
#[cfg(target_family = "wasm")]
use __wasm::imports;
#[cfg(not(target_family = "wasm"))]
use testing::imports;

#[doc(no_inline)]
pub use serde_json::{Value, json};
