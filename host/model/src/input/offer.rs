//! Reads and checks an offer's entry.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::vm::check_labels;
use crate::document::{Invalid, check_depth, typed_entry};
use crate::life::Ttl;
use crate::object::{Spec, strip};
use crate::offer::{Accept, OfferSpec, Quota, Share, check_stated};
use crate::{Labels, Name, Price, StorageClass, read_amounts};

/// What the lender states, and a borrower's object shows.
const TERMS_KEYS: [&str; 5] = ["quota", "labels", "prices", "images", "storage_classes"];

#[derive(Deserialize)]
#[serde(expecting = "an offer's keys and values")]
struct OfferInput {
    name: Name,
    cluster_id: Option<String>,
    accept: Option<Accept>,
    share: Option<Share>,
    quota: Option<Quota>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    prices: BTreeMap<String, Price>,
    #[serde(default)]
    images: Vec<String>,
    #[serde(default)]
    storage_classes: Vec<StorageClass>,
    #[serde(default)]
    requires: Labels,
    #[serde(default)]
    options: BTreeMap<Name, Map<String, Value>>,
    #[serde(default)]
    open_options: Vec<String>,
    grace: Option<Ttl>,
    ttl: Option<Ttl>,
}

impl From<OfferInput> for OfferSpec {
    fn from(input: OfferInput) -> Self {
        Self {
            name: input.name,
            cluster_id: input.cluster_id,
            accept: input.accept,
            share: input.share,
            quota: input.quota,
            labels: input.labels,
            prices: input.prices,
            images: input.images,
            storage_classes: input.storage_classes,
            requires: input.requires,
            options: input.options,
            open_options: input.open_options,
            grace: input.grace,
            ttl: input.ttl,
        }
    }
}

pub(crate) fn read_offer(mut entry: Value) -> Result<OfferSpec, Invalid> {
    let is_printed_copy = entry["status"]["role"] == "borrower";
    strip(&mut entry, OfferSpec::KIND)?;
    if let Some(keys) = entry.as_object_mut().filter(|_| is_printed_copy) {
        keys.retain(|key, _| !TERMS_KEYS.contains(&key.as_str()));
    }
    // Read the quota on its own first, so that a fault names the resource.
    if let Some(quota) = entry["quota"].as_object() {
        read_amounts("quota", quota.clone())?;
    }
    let offer = OfferSpec::from(typed_entry::<OfferInput>(entry)?);
    if offer.is_borrowed() { check_borrowed(&offer) } else { check_lent(&offer) }?;
    Ok(offer)
}

fn check_lent(offer: &OfferSpec) -> Result<(), Invalid> {
    match (&offer.share, &offer.quota) {
        (None, None) => return Err(Invalid::whole("give a `share`, such as 30, or a `quota`")),
        (Some(_), Some(_)) => {
            return Err(Invalid::at(["quota"], "give this or `share`, not both"));
        }
        (_, Some(Quota(quota))) if quota.cpu == 0 || quota.memory_mib == 0 => {
            return Err(Invalid::at(["quota"], "needs `cpu` and `memory`, each above 0"));
        }
        _ => {}
    }
    check_stated(&offer.labels, &offer.prices, &offer.images, &offer.storage_classes)?;
    check_labels("requires", &offer.requires)?;
    check_depth("options", offer.options.values().flat_map(Map::values))?;
    let is_key = |text: &String| {
        text.rsplit_once('.').is_some_and(|(plugin, key)| !plugin.is_empty() && !key.is_empty())
    };
    match offer.open_options.iter().position(|text| !is_key(text)) {
        None => Ok(()),
        Some(at) => {
            Err(Invalid::at(["open_options", &at.to_string()], "write it like \"tart.os\""))
        }
    }
}

fn check_borrowed(offer: &OfferSpec) -> Result<(), Invalid> {
    let value = serde_json::json!(offer);
    let is_set = |value: &Value| match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(keys) => !keys.is_empty(),
        _ => true,
    };
    let mut given = value.as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
    match given.find(|(key, _)| !["name", "cluster_id", "accept", "grace"].contains(&&***key)) {
        Some((key, _)) => Err(Invalid::at([&**key], "is the lender's to set, in its own cluster")),
        None if offer.cluster_id.is_none() => {
            Err(Invalid::at(["accept"], "is for an offer that `shoal offer import` brought"))
        }
        None => Ok(()),
    }
}
