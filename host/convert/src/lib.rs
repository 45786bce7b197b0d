//! Turns other systems' manifests into shoal's. No I/O, so nothing that a file names is dialled.
//!
//! Read each file with [`Foreign::parse`], and give them all to [`convert`].
//! Invariant: each field of a source is used, listed in the notes, or empty.

mod conversion;
mod draft;
mod field;
mod foreign;
mod leftovers;
mod location;
mod object;
mod output;
mod quantity;
mod remotes;
mod scope;
mod sources;
mod variables;

pub use conversion::{Conversion, convert};
pub use foreign::Foreign;
pub use location::Faults;
