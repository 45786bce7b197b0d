//! A cluster in one file, and the way back from it.

mod file;
mod restore;

pub use file::{Backup, Contents};
pub use restore::restore;
