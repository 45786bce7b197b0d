//! Answers users' reads. A query may ask peers what they know, and it changes nothing of its own.

mod cluster;
mod ended;
mod hosts;
mod objects;
mod policy;
mod vms;

use std::sync::Arc;

use crate::services::Services;
pub use cluster::{Census, ClusterQueries, Snapshot};
pub use ended::{EndedVms, Retention};
pub use hosts::HostQueries;
pub(crate) use objects::Shown;
pub(crate) use objects::no_object;
pub use objects::{HasStatus, ObjectQueries};
pub(crate) use policy::LISTED_DIFFERENCES;
pub use policy::PolicyQueries;
pub use vms::VmQueries;

/// A page ends early past this, since a spec can be large.
const PAGE_BYTES: usize = 8 << 20;

pub struct Queries {
    pub vms: Arc<VmQueries>,
    pub ended: Arc<EndedVms>,
    pub hosts: Arc<HostQueries>,
    pub objects: Arc<ObjectQueries>,
    pub policy: Arc<PolicyQueries>,
    pub cluster: Arc<ClusterQueries>,
}

impl Queries {
    pub(crate) fn new(services: &Services) -> Self {
        let vms = VmQueries::new(services);
        Self {
            ended: EndedVms::new(services, &vms),
            hosts: HostQueries::new(services),
            objects: ObjectQueries::new(services, &vms),
            policy: PolicyQueries::new(services, &vms),
            cluster: ClusterQueries::new(services),
            vms,
        }
    }
}
