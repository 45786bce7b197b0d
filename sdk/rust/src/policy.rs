//! Policies: a score or a rejection for each host that could take a VM.
//!
//! ```
//! use shoal_sdk::policy::{Host, Policy, Request, Verdict};
//!
//! /// The fields are the policy's settings: `--set rack=a`.
//! #[derive(serde::Deserialize)]
//! struct OneRack {
//!     rack: String,
//! }
//!
//! impl Policy for OneRack {
//!     fn score(&self, _: &Request, host: &Host) -> Verdict {
//!         match host.label("rack") {
//!             Some(rack) if rack == self.rack => Verdict::Score(-host.load()),
//!             _ => Verdict::Reject(format!("not in rack {}", self.rack)),
//!         }
//!     }
//! }
//!
//! shoal_sdk::export_policy!(OneRack);
//! # fn main() {}
//! ```

use serde::de::DeserializeOwned;

use crate::bindings::policy::exports::shoal::plugin::ranking;
use crate::bindings::policy::shoal::plugin::hosts;
pub use hosts::Supply;
pub use ranking::{Candidate, Request, Size, Verdict};

/// A way to rank hosts. The type is deserialized from the policy's settings for each decision.
pub trait Policy: DeserializeOwned {
    /// Judges one host. The highest score is asked first.
    fn score(&self, request: &Request, host: &Host) -> Verdict;

    /// Judges all hosts. Override it when one's score depends on the others.
    fn rank(&self, request: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        Ok(hosts.iter().map(|host| self.score(request, host)).collect())
    }
}

impl Request {
    /// The value of one of the VM's labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        let (_, value) = self.labels.iter().find(|(name, _)| name == key)?;
        Some(value)
    }
}

/// A host that passed every hard rule. It has the fields of [`Candidate`].
#[derive(Debug)]
pub struct Host {
    position: u32,
    candidate: Candidate,
}

impl std::ops::Deref for Host {
    type Target = Candidate;

    fn deref(&self) -> &Candidate {
        &self.candidate
    }
}

impl Host {
    /// The share in use of its CPUs or its memory, whichever is greater: from 0 to 1.
    pub fn load(&self) -> f64 {
        self.share(self.used.cpu, self.used.memory_mib)
    }

    /// What [`load`](Self::load) would be with this VM on it.
    pub fn load_after(&self) -> f64 {
        self.share(self.used.cpu + self.needs.cpu, self.used.memory_mib + self.needs.memory_mib)
    }

    fn share(&self, cpu: u64, memory_mib: u64) -> f64 {
        let of = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        of(cpu, self.capacity.cpu).max(of(memory_mib, self.capacity.memory_mib))
    }

    /// Its name.
    pub fn name(&self) -> String {
        hosts::name(self.position)
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<String> {
        hosts::label(self.position, key)
    }

    /// Its supply of a custom resource.
    pub fn resource(&self, name: &str) -> Supply {
        hosts::custom_resource(self.position, name)
    }

    /// Whether it lists this image as cached.
    pub fn has_image(&self, image: &str) -> bool {
        hosts::has_image(self.position, image)
    }

    /// How many of its VMs carry this label.
    pub fn vms_with_label(&self, key: &str, value: &str) -> u32 {
        hosts::vms_with_label(self.position, key, value)
    }

    /// How many of the last 64 VMs to leave it carried this label.
    pub fn recent_vms_with_label(&self, key: &str, value: &str) -> u32 {
        hosts::recent_vms_with_label(self.position, key, value)
    }
}

impl<P: Policy> ranking::Guest for P {
    fn rank(
        request: Request,
        settings: String,
        candidates: Vec<Candidate>,
    ) -> Result<Vec<Verdict>, String> {
        crate::log::report_panics();
        let policy: P = crate::json::parse("settings", &settings)?;
        let hosts: Vec<Host> = (0..)
            .zip(candidates)
            .map(|(position, candidate)| Host { position, candidate })
            .collect();
        policy.rank(&request, &hosts)
    }
}

/// Makes a [`Policy`] this plugin's export.
#[macro_export]
macro_rules! export_policy {
    ($policy:ident) => {
        #[cfg(target_family = "wasm")]
        $crate::bindings::policy::export_ranking!($policy);
        #[cfg(not(target_family = "wasm"))]
        const _: fn(
            &$policy,
            &$crate::policy::Request,
            &$crate::policy::Host,
        ) -> $crate::policy::Verdict = <$policy as $crate::policy::Policy>::score;
    };
}
