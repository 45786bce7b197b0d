//! Policies: a score or a rejection for each host that could take a VM.
//!
//! ```
//! use shoal_sdk::policy::{Host, Policy, Request, Verdict};
//!
//! /// The fields are the policy's settings: `--set rack=a`.
//! #[derive(serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct OneRack {
//!     rack: String,
//! }
//!
//! impl Policy for OneRack {
//!     fn score(&self, _: &Request, host: &Host) -> Verdict {
//!         match host.label("rack") {
//!             Some(rack) if rack == self.rack => Verdict::Score(-host.load()),
//!             _ => Verdict::reject(format!("not in rack {}", self.rack)),
//!         }
//!     }
//! }
//!
//! shoal_sdk::export_policy!(OneRack);
//! # fn main() {}
//! ```
//!
//! Each decision runs in a fresh instance, and can use nothing in [`agent`](crate::agent).

mod host;
mod request;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::parse::{self, Lenient};
pub use host::{Host, Size, Supply};
pub use request::Request;

/// A way to rank hosts. The type is deserialized from the policy's settings for each decision.
///
/// Since `--set` has no types, a `String` setting also takes a whole number, `true` or `false`,
/// and a `Vec` also takes one item, or text with commas between its items. Add
/// `#[serde(deny_unknown_fields)]`, so that a misspelt setting is refused.
pub trait Policy: DeserializeOwned {
    /// Refuses settings that parse and make no sense. Name the setting, and say what would do.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Judges one host.
    fn score(&self, vm: &Request, host: &Host) -> Verdict;

    /// Judges all hosts, in order. Override it when one's score depends on the others, or to do
    /// something once for each decision. An error leaves the VM queued with that text.
    fn rank(&self, vm: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        Ok(hosts.iter().map(|host| self.score(vm, host)).collect())
    }
}

/// A policy's opinion of one host.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The highest score is asked first. It must be finite; the agent breaks ties.
    Score(f64),
    /// The VM must not go there, and why.
    Reject(String),
}

impl Verdict {
    /// Rules a host out. Users see the reason after the host's name.
    pub fn reject(why: impl Into<String>) -> Self {
        Self::Reject(why.into())
    }
}

pub(crate) fn load<P: Policy>(settings: &Value) -> Result<P, String> {
    let policy: P = parse::typed("settings", Lenient::settings(settings))?;
    policy.check().map_err(|why| format!("settings: {why}"))?;
    Ok(policy)
}

/// Makes a [`Policy`] this plugin's export.
#[macro_export]
macro_rules! export_policy {
    ($policy:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type ShoalExport = $crate::__wasm::Export<$policy>;
            $crate::__wasm::bindings::policy::export_ranking!(ShoalExport);
        };
        // A native build exports nothing, and would call the policy dead code.
        const _: () = _ = <$policy as $crate::policy::Policy>::score;
    };
}
