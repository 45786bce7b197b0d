//! The larger values that requests and responses carry.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shoal_model::document::Invalid;
use shoal_model::offer::LoanOrder;
use shoal_model::swap::Comparison;
use shoal_model::{MemberId, Name, Rejection, Resources, Timestamp, Uid};

use crate::error::Result;

/// What a peer found when it dialled this agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DialBack {
    /// None if the peer got through, or this agent is outbound only.
    pub fault: Option<String>,
    /// By the peer's clock.
    pub now: Timestamp,
}

/// A call that goes by way of relays. They pass it on byte for byte, whatever their release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RelayedCall {
    pub(super) from: MemberId,
    pub(super) to: MemberId,
    pub(super) call: Box<RawValue>,
    /// The call's time limit.
    pub(super) seconds: u64,
    /// Whether the agent that has the call may use another relay. This keeps calls out of circles.
    pub(super) may_pass: bool,
}

/// Why a host will not give a VM another size.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ResizeRefusal {
    Invalid {
        field: String,
        cause: String,
    },
    /// The VM's provider gave no answer.
    NotNow(String),
}

impl From<Invalid> for ResizeRefusal {
    fn from(Invalid { path, message }: Invalid) -> Self {
        Self::Invalid { field: path.join("."), cause: message }
    }
}

/// Who is using an offer of this cluster's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Borrower {
    pub offer: Uid,
    /// The borrower's cluster and host, by its own word. It only sorts the VMs of one offer.
    pub tenant: String,
}

/// A host's refusal of a hold.
pub(crate) struct Declined {
    pub(crate) rejection: Rejection,
    /// What the VM would take, where only other VMs are in its way.
    pub(crate) size: Option<Resources>,
}

impl From<Rejection> for Declined {
    fn from(rejection: Rejection) -> Self {
        Self { rejection, size: None }
    }
}

/// A borrower's order for a VM, on its way to the offer's first keeper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LoanRequest {
    pub(crate) borrower: Borrower,
    pub(crate) id: Name,
    #[serde(deserialize_with = "shoal_model::exact")]
    pub(crate) order: LoanOrder,
}

/// Why an offer's first keeper did not take a borrower's VM.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LoanRefusal {
    NoRoom(String),
    Invalid(String),
    Gone(String),
}

/// How the shadow policy compares with the live one, over one agent's decisions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// The rank of the shadow's record, which tells one shadow's counts from another's.
    pub(crate) of: [u64; 3],
    pub(crate) comparison: Comparison,
    /// Why the agent cannot load the shadow.
    pub(crate) fault: Option<String>,
}

/// Binary data, as base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Bytes(pub(crate) Vec<u8>);

impl From<Bytes> for String {
    fn from(bytes: Bytes) -> Self {
        BASE64_STANDARD.encode(bytes.0)
    }
}

impl TryFrom<String> for Bytes {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        BASE64_STANDARD.decode(text).map(Self)
    }
}
