//! Capacity that one cluster lends another. Each of the two has an object for it.

mod amount;
mod order;
mod terms;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::document::Invalid;
use crate::life::Ttl;
use crate::loss::Loss;
use crate::object::{Object, Spec};
use crate::{Labels, Name, Price, Resources, StorageClass, Timestamp};
pub use amount::{Quota, Share};
pub use order::{Lent, Loan, LoanOrder};
pub(crate) use terms::check_stated;
pub use terms::{Link, LoanAnswer, OfferPhase, Terms};

/// The feature of a provider that fronts an offer.
pub const BORROWED: &str = "borrowed";
const DEFAULT_GRACE: Duration = Duration::from_secs(600);

/// An offer as the API shows it.
pub type Offer = Object<OfferSpec, OfferStatus>;

/// Capacity that one cluster lends another, and the conditions of the loan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct OfferSpec {
    pub name: Name,
    /// The id of the lender's cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// How the borrower accepts the offer. Only a borrower's object has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept: Option<Accept>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quota>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub prices: BTreeMap<String, Price>,
    /// The images that the borrower may boot. A last `*` stands for the rest of a URL or a
    /// registry's reference.
    #[serde(default)]
    pub images: Vec<String>,
    /// The storage classes that the borrower may use. If empty, they are those of the lender's
    /// hosts.
    #[serde(default)]
    pub storage_classes: Vec<StorageClass>,
    /// Labels that a host must have to be lent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requires: Labels,
    /// Provider options that are set on every lent VM, by plugin name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<Name, Map<String, Value>>,
    /// The provider options that the borrower may set, as `PLUGIN.KEY`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_options: Vec<String>,
    /// How long VMs have to leave, where no deadline is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Ttl>,
    /// How long after its creation the offer is withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Ttl>,
}

/// How a borrower accepts an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accept {
    Auto,
    /// A user accepts the offer by hand, and again whenever a price rises.
    Manual,
}

/// How far an offer has come, and how much of it is in use.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OfferStatus {
    pub role: Role,
    pub phase: OfferPhase,
    pub link: Link,
    pub message: String,
    pub withdrawn_at: Option<Timestamp>,
    /// When the VMs that are still there are removed.
    pub deadline: Option<Timestamp>,
    /// What the share or the quota comes to.
    pub capacity: Resources,
    pub used: Resources,
    /// The largest VM that fits now, if any does.
    pub largest: Option<Resources>,
    pub vms: usize,
    /// The VMs that will be destroyed, once the offer is ending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

/// Which side of an offer this cluster is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "OfferRole")]
pub enum Role {
    Lender,
    Borrower,
}

impl OfferSpec {
    pub fn is_borrowed(&self) -> bool {
        self.accept.is_some()
    }

    pub fn grace(&self) -> Duration {
        self.grace.map_or(DEFAULT_GRACE, |grace| grace.0)
    }
}

impl Spec for OfferSpec {
    const KIND: &'static str = "offer";

    fn name(&self) -> Name {
        self.name.clone()
    }

    fn rename(&mut self, name: Name) {
        self.name = name;
    }

    fn from_value(value: Value) -> Result<Self, Invalid> {
        crate::input::read_offer(value)
    }
}
