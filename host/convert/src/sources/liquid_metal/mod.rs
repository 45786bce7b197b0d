//! Liquid Metal: the microVM operator, and the provider for Cluster API.

pub(super) mod hosts;
pub(super) mod machine;
pub(super) mod pool;
pub(super) mod replicas;
mod spec;
