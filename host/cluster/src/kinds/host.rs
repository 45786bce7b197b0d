//! What operators say of a host.

use serde::{Deserialize, Serialize};
use shoal_model::upkeep::Service;
use shoal_model::{MemberId, Name, Uid};

use crate::Body;

/// Whether a host takes VMs. It goes by name, so it stays in force while the host is away or joins
/// again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cordon {
    pub host: Name,
    pub service: Service,
    pub generation: u64,
    pub writer: MemberId,
}

impl Cordon {
    pub const UID: Uid = Uid { origin: 0, counter: 4 };
}

impl Body for Cordon {
    const KIND: &'static str = "cordon";

    fn part(&self) -> String {
        self.host.to_string()
    }

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}
