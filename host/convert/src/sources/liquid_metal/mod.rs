//! Liquid Metal: the microVM operator, and the provider for Cluster API.

mod cluster_api;
pub(super) mod hosts;
pub(super) mod machine;
pub(super) mod pool;
pub(super) mod replicas;
mod spec;
