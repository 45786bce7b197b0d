//! What the two clusters tell each other of an offer.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::Invalid;
use crate::input::check_labels;
use crate::{HostSettings, Labels, Price, Resources, StorageClass, Timestamp};

const MAX_IMAGES: usize = 256;
const MAX_IMAGE_BYTES: usize = 512;
const MAX_ENTRIES: usize = 64;

/// What the lender tells the borrower of an offer. It names none of the lender's hosts or VMs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Terms {
    pub cluster_id: String,
    pub quota: Resources,
    pub used: Resources,
    pub largest: Option<Resources>,
    pub labels: Labels,
    pub prices: BTreeMap<String, Price>,
    pub images: Vec<String>,
    pub storage_classes: Vec<StorageClass>,
    pub can_stop: bool,
    pub simulated: bool,
    pub withdrawn_at: Option<Timestamp>,
    /// The milliseconds left until the deadline. It is a duration so that the two clusters' clocks
    /// need not agree.
    pub ends_in_ms: Option<u64>,
}

/// What the borrower tells the lender of an offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoanAnswer {
    pub phase: OfferPhase,
    pub link: Link,
}

/// Whether the borrower has accepted an offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OfferPhase {
    ManualActionRequired,
    Accepted,
    Refused,
    /// The two clusters have not spoken yet.
    #[default]
    #[serde(other)]
    Pending,
}

/// Whether the offer is a host of the borrower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Link {
    #[default]
    None,
    /// The offer's VMs are leaving.
    Deleting,
    #[serde(other)]
    Created,
}

impl fmt::Display for OfferPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Terms {
    /// Parses terms, and checks them like a host's own settings, since another cluster wrote them.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let mut terms: Self =
            serde_json::from_str(text).map_err(|error| Invalid::whole(error.to_string()))?;
        // Trim long lists instead of refusing them, since a later release may allow more.
        terms.trim();
        check_stated(&terms.labels, &terms.prices, &terms.images, &terms.storage_classes)?;
        Ok(terms)
    }

    /// Cuts lists that were gathered from many hosts to what a borrower takes.
    pub fn trim(&mut self) {
        self.images.retain(|image| image.len() <= MAX_IMAGE_BYTES);
        self.images.truncate(MAX_IMAGES);
        self.storage_classes.truncate(MAX_ENTRIES);
    }

    pub fn is_dearer_than(&self, agreed: &BTreeMap<String, Price>) -> bool {
        let was = |name| agreed.get(name).map_or(0.0, |price: &Price| price.0);
        self.prices.iter().any(|(name, price)| price.0 > was(name))
    }
}

/// Checks the labels, prices, images and storage classes that a lender states.
pub(crate) fn check_stated(
    labels: &Labels,
    prices: &BTreeMap<String, Price>,
    images: &[String],
    storage_classes: &[StorageClass],
) -> Result<(), Invalid> {
    check_labels("labels", labels)?;
    let lists = [
        ("images", images.len(), MAX_IMAGES),
        ("prices", prices.len(), MAX_ENTRIES),
        ("storage_classes", storage_classes.len(), MAX_ENTRIES),
    ];
    if let Some((key, _, most)) = lists.iter().find(|(_, count, most)| count > most) {
        return Err(Invalid::at([*key], format!("may have {most} entries at most")));
    }
    let is_unfit = |image: &String| image.trim().is_empty() || image.len() > MAX_IMAGE_BYTES;
    if let Some(at) = images.iter().position(is_unfit) {
        let rule = format!("give a reference of up to {MAX_IMAGE_BYTES} bytes");
        return Err(Invalid::at(["images", &at.to_string()], rule));
    }
    let prices = prices.iter().map(|(name, price)| (name.clone(), price.0)).collect();
    HostSettings { prices, storage_classes: storage_classes.into(), ..HostSettings::default() }
        .check()
}
