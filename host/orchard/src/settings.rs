//! Cluster settings, whose scheduler profiles are two of the built-in policies.

use serde_json::{Value, json};
use shoal_model::document::Invalid;
use shoal_model::policy::PolicyChoice;

use crate::Fields;
use crate::fields::without_zero_values;

/// Orchard's profiles, each with its shoal policy. Orchard's default comes first.
const PROFILES: [(&str, &str); 2] =
    [("optimize-utilization", "binpack"), ("distribute-load", "spread")];

fn profile_of(policy: &PolicyChoice) -> Option<&'static str> {
    let is_it = |(_, name): &(&str, &str)| policy.digest.is_none() && **name == *policy.name;
    PROFILES.into_iter().find(is_it).map(|(profile, _)| profile)
}

pub fn show_settings(policy: &PolicyChoice) -> Value {
    without_zero_values(json!({ "schedulerProfile": profile_of(policy) }))
}

/// The policy that these settings select, unless that is the `present` one.
pub fn policy_for(
    settings: Value,
    present: &PolicyChoice,
) -> Result<Option<PolicyChoice>, Invalid> {
    let mut fields = Fields::of(settings)?;
    if !fields.take::<Vec<Value>>("hostDirPolicies")?.is_empty() {
        let cause = "each host decides for itself; set `host_dirs` in its agent.toml";
        return Err(Invalid::at(["hostDirPolicies"], cause));
    }
    let (asked, present) = (fields.take::<String>("schedulerProfile")?, profile_of(present));
    // A policy with no Orchard profile is shown as empty, and writing that back must not replace
    // it.
    if asked.is_empty() && present.is_none() {
        return Ok(None);
    }
    let found = PROFILES.into_iter().find(|(profile, _)| asked.is_empty() || *profile == asked);
    let (profile, name) = found.ok_or_else(|| {
        let cause = format!("is {} or {}, not {asked:?}", PROFILES[0].0, PROFILES[1].0);
        Invalid::at(["schedulerProfile"], cause)
    })?;
    let name = name.parse().map_err(Invalid::whole)?;
    Ok((present != Some(profile)).then(|| PolicyChoice { name, ..PolicyChoice::default() }))
}
