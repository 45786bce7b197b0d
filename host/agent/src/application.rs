//! What a joining host and a member say to each other.

use serde::{Deserialize, Serialize};
use shoal_node::{JoinRequest, Welcome};

/// The body of `POST /api/v1/join`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub(crate) secret: String,
    /// Made from the applicant's private key, so that only it can repeat its own application.
    pub(crate) receipt: String,
    pub(crate) member: JoinRequest,
    /// The protocols that the applicant's release speaks with peers.
    pub(crate) protocols: Vec<u32>,
}

/// The reply to an [`Application`] that succeeds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Acceptance {
    pub(crate) ca_cert: String,
    pub(crate) ca_key: String,
    pub(crate) welcome: Welcome,
}
