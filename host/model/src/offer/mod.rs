//! Capacity that one cluster lends another. Each of the two has an object for it.

mod amount;
mod order;
mod terms;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::document::{Invalid, check_depth, typed};
use crate::life::Ttl;
use crate::loss::Loss;
use crate::object::{Object, Spec, strip};
use crate::vm::check_labels;
use crate::{Labels, Name, Price, Resources, StorageClass, Timestamp, read_amounts};
pub use amount::{Quota, Share};
pub use order::{Lent, Loan, LoanOrder};
pub use terms::{Link, LoanAnswer, OfferPhase, Terms};

/// The feature of a provider that fronts an offer.
pub const BORROWED: &str = "borrowed";
const DEFAULT_GRACE: Duration = Duration::from_secs(600);
/// What the lender states, and a borrower's object shows.
const TERMS_KEYS: [&str; 5] = ["quota", "labels", "prices", "images", "storage_classes"];

pub type Offer = Object<OfferSpec, OfferStatus>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an offer's keys and values")]
pub struct OfferSpec {
    pub name: Name,
    /// The lender's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// Only a borrower's object has it.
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
    /// Those that the borrower may boot. A last `*` stands for the rest of a URL or a registry's reference.
    #[serde(default)]
    pub images: Vec<String>,
    /// With none, those of the lender's hosts.
    #[serde(default)]
    pub storage_classes: Vec<StorageClass>,
    /// Labels that a host must have to be lent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requires: Labels,
    /// Set on every lent VM, by plugin name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<Name, Map<String, Value>>,
    /// Those that the borrower may set, as `PLUGIN.KEY`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub open_options: Vec<String>,
    /// How long VMs have to leave, where no deadline is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Ttl>,
    /// It is withdrawn this long after it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Accept {
    Auto,
    /// By hand, and again whenever a price rises.
    Manual,
}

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
    /// Those VMs, once it is ending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<Loss>,
}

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

    fn check_lent(&self) -> Result<(), Invalid> {
        match (&self.share, &self.quota) {
            (None, None) => return Err(Invalid::whole("give a `share`, such as 30, or a `quota`")),
            (Some(_), Some(_)) => {
                return Err(Invalid::at(["quota"], "give this or `share`, not both"));
            }
            (_, Some(Quota(quota))) if quota.cpu == 0 || quota.memory_mib == 0 => {
                return Err(Invalid::at(["quota"], "needs `cpu` and `memory`, each above 0"));
            }
            _ => {}
        }
        terms::check_stated(&self.labels, &self.prices, &self.images, &self.storage_classes)?;
        check_labels("requires", &self.requires)?;
        check_depth("options", self.options.values().flat_map(Map::values))?;
        let is_key = |text: &String| {
            text.rsplit_once('.').is_some_and(|(plugin, key)| !plugin.is_empty() && !key.is_empty())
        };
        match self.open_options.iter().position(|text| !is_key(text)) {
            None => Ok(()),
            Some(at) => {
                Err(Invalid::at(["open_options", &at.to_string()], "write it like \"tart.os\""))
            }
        }
    }

    fn check_borrowed(&self) -> Result<(), Invalid> {
        let value = serde_json::json!(self);
        let is_set = |value: &Value| match value {
            Value::Array(items) => !items.is_empty(),
            Value::Object(keys) => !keys.is_empty(),
            _ => true,
        };
        let mut given = value.as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
        match given.find(|(key, _)| !["name", "cluster_id", "accept", "grace"].contains(&&***key)) {
            Some((key, _)) => {
                Err(Invalid::at([&**key], "is the lender's to set, in its own cluster"))
            }
            None if self.cluster_id.is_none() => {
                Err(Invalid::at(["accept"], "is for an offer that `shoal offer import` brought"))
            }
            None => Ok(()),
        }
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

    fn from_value(mut value: Value) -> Result<Self, Invalid> {
        let is_printed_copy = value["status"]["role"] == "borrower";
        strip(&mut value, Self::KIND)?;
        if let Some(entry) = value.as_object_mut().filter(|_| is_printed_copy) {
            entry.retain(|key, _| !TERMS_KEYS.contains(&key.as_str()));
        }
        // Read the quota on its own first, so that a fault names the resource.
        if let Some(quota) = value["quota"].as_object() {
            read_amounts("quota", quota.clone())?;
        }
        let spec: Self = typed(value)?;
        if spec.is_borrowed() { spec.check_borrowed() } else { spec.check_lent() }?;
        Ok(spec)
    }
}
