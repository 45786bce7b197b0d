//! What users write: the entries of a manifest, which are also the bodies of the API's requests.
//!
//! An entry is read as an input type, checked, and only then made into a spec, which is the form
//! that agents store and send. So a rule that is added here never makes a stored spec unreadable,
//! and a user cannot set a field that only agents fill in.

mod image;
mod offer;
mod pool;
mod task;
mod vm;

pub(crate) use image::read_image;
pub(crate) use offer::read_offer;
pub(crate) use pool::read_pool;
pub(crate) use task::read_task;
pub(crate) use vm::{check_labels, read_vm};
