//! Creates plugin projects, and builds them into WebAssembly components.
//!
//! The WIT, the SDKs and the templates are embedded, so nothing here needs a checkout.

mod embedded;
mod files;
mod go;
mod go_clock;
mod name;
mod project;
mod python;
mod remap;
mod rust;
mod tool;
mod toolchain;
mod workspace;

pub use project::{Language, Project, Template};
pub use toolchain::Toolchain;
pub use workspace::{Lock, Package};

/// What Rust plugins are compiled for: the one target that both rustup and conda-forge have.
pub const TARGET: &str = "wasm32-unknown-unknown";
