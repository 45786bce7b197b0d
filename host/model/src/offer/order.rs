//! What a borrower may ask of a lender. An order lacks a VM's other fields, so that a borrower
//! cannot set them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{OfferSpec, Terms};
use crate::document::Invalid;
use crate::life::{Login, PullPolicy, Secret};
use crate::{Count, Name, Phase, Power, Resources, Size, Uid, VmSpec};

/// A borrower's request for one VM on an offer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a VM's keys and values")]
pub struct LoanOrder {
    pub image: Option<String>,
    #[serde(default)]
    pub pull_policy: PullPolicy,
    pub cpu: Count,
    pub memory_mib: Count,
    pub disk_mib: Option<Count>,
    #[serde(default)]
    pub resources: BTreeMap<String, Count>,
    pub storage_class: Option<Name>,
    pub login: Option<Login>,
    pub user_data: Option<Secret>,
    #[serde(default)]
    pub options: BTreeMap<Name, Map<String, Value>>,
    #[serde(default)]
    pub boot: u32,
}

/// What the lender adds to a VM that it runs for a borrower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loan {
    pub offer: Uid,
    /// The borrower's host, and the VM's uid there.
    pub tenant: String,
    pub id: Name,
    /// The VM's size, including what its provider adds.
    pub size: Resources,
    /// The borrower's count of boots.
    pub boot: u32,
}

/// A VM that runs on an offer, as its borrower sees it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lent {
    pub id: Name,
    pub phase: Phase,
    pub message: String,
    /// Whether the lender has given up on hearing from the VM's host.
    pub host_lost: bool,
    pub ip: Option<String>,
    pub image_fqn: Option<String>,
    pub boot: u32,
    pub power: Power,
    pub has_route: bool,
}

impl OfferSpec {
    /// Whether an image is a URL, or a registry's `HOST/PATH:TAG`. Any other may mean a file, a VM
    /// or a private image of the lender's.
    pub fn is_public(image: &str) -> bool {
        let is_url = image.starts_with("https://") || image.starts_with("http://");
        let is_in_registry = image.split_once('/').is_some_and(|(host, path)| {
            host.starts_with(|c: char| c.is_ascii_alphanumeric())
                && host.contains('.')
                && path.contains(':')
        });
        // A server would follow `..` out of the folder that an offer names.
        let climbs = image.to_ascii_lowercase().replace("%2e", ".").contains("..");
        (is_url || is_in_registry) && !climbs
    }

    /// Whether the offer allows `image`. The lender pulls with its own credentials, so it allows
    /// only the images that it lists. A simulated offer that lists none allows any.
    pub fn lends(&self, image: &str, simulated: bool) -> bool {
        let covers = |entry: &String| match entry.strip_suffix('*') {
            Some(start) => image.starts_with(start) && Self::is_public(image),
            None => entry == image,
        };
        self.images.iter().any(covers) || (simulated && self.images.is_empty())
    }

    /// Builds a spec with only what every VM on this offer has.
    pub fn template(&self, name: Name) -> VmSpec {
        VmSpec {
            requires: self.requires.clone(),
            options: self.options.clone(),
            ..VmSpec::named(name)
        }
    }

    /// The lender's VM for an order, unless that asks for what is not offered.
    pub fn admit(&self, terms: &Terms, name: Name, order: &LoanOrder) -> Result<VmSpec, Invalid> {
        if let Some(image) =
            order.image.as_ref().filter(|image| !self.lends(image, terms.simulated))
        {
            let next = "give one of its `images`, or ask the lender to add this one";
            return Err(Invalid::at(["image"], format!("the offer does not list {image}; {next}")));
        }
        if order.disk_mib.is_none() && self.quota.as_ref().is_some_and(|quota| quota.0.disk_mib > 0)
        {
            return Err(Invalid::at(["disk"], "the offer's quota limits it; give a size"));
        }
        if let Some(name) = order.resources.keys().find(|name| terms.quota.get(name) == 0) {
            return Err(Invalid::at(["resources", name], "the offer lends none of it"));
        }
        let mut classes = terms.storage_classes.iter();
        let storage_class = match &order.storage_class {
            None => classes.find(|class| class.default),
            Some(name) => Some(classes.find(|class| class.name == *name).ok_or_else(|| {
                Invalid::at(["storage_class"], format!("the offer does not list {name}"))
            })?),
        };
        let mut spec = self.template(name);
        for (plugin, keys) in &order.options {
            for (key, value) in keys {
                if !self.open_options.contains(&format!("{plugin}.{key}")) {
                    let next = format!("its lender can add \"{plugin}.{key}\" to `open_options`");
                    let cause = format!("the offer does not let a borrower set it; {next}");
                    return Err(Invalid::at(["options", plugin, key], cause));
                }
                spec.options.entry(plugin.clone()).or_default().insert(key.clone(), value.clone());
            }
        }
        VmSpec::from_value(json!({
            "name": spec.name,
            "image": order.image,
            "pull_policy": order.pull_policy,
            "cpu": order.cpu,
            "memory": Size { mib: order.memory_mib.0 },
            "disk": order.disk_mib.map(|Count(mib)| Size { mib }),
            "resources": order.resources,
            "requires": spec.requires,
            "storage_class": storage_class.map(|class| &class.name),
            "login": order.login,
            "user_data": order.user_data,
            "options": spec.options,
        }))
    }
}
