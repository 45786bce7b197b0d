//! Gardener's workers on OpenStack.

pub(super) mod images;
mod server;
pub(super) mod worker;
