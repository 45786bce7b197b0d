//! A placement as it was decided: enough to explain it, and to put the same question again.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::image::Refs;
use crate::policy::{Candidate, LabelCounts, Load, LogLine, PolicyInUse, Question, Tenants};
use crate::{HostAdvert, Labels, Name, Resources, Rule, Timestamp, Uid, VmSpec};

/// The latest try at finding a VM a host.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub kind: String,
    pub uid: Uid,
    pub vm: Arc<VmSpec>,
    /// Each provider's reference for the VM's image, if the catalogue has that image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_refs: Option<Refs>,
    pub at: Timestamp,
    /// The agent that decided.
    pub agent: Name,
    /// The policy that was asked. None if the agent could not load the cluster's policy.
    pub policy: Option<Arc<PolicyInUse>>,
    pub seed: u64,
    /// The host that the VM was sent to. None if it was queued.
    pub host: Option<Name>,
    /// Why the policy gave no verdicts.
    pub failure: Option<String>,
    /// The hosts that were considered. Those with a score come first, in the order that the policy
    /// put them.
    pub hosts: Vec<HostOutcome>,
    pub log: Vec<LogLine>,
}

/// The cluster's latest decisions. It is always one page.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decisions {
    pub items: Vec<Explanation>,
    pub next: Option<String>,
    /// How many more decisions there was no room for.
    pub omitted: u64,
    /// Agents whose decisions could not be had.
    pub silent_agents: Vec<Name>,
}

/// How one host fared in a decision. A host with both a score and a reason was asked, and declined.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostOutcome {
    pub name: Name,
    pub score: Option<f64>,
    pub reason: Option<Rule>,
    pub message: Option<String>,
    /// What the policy was told of the host. None if a hard rule kept the host from the policy.
    pub facts: Option<HostFacts>,
}

/// All that a policy could learn of a candidate.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostFacts {
    pub capacity: Resources,
    pub used: Resources,
    pub needs: Resources,
    pub vms: u32,
    pub remote: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub prices: BTreeMap<String, f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vm_labels: LabelCounts,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub recent_vm_labels: LabelCounts,
}

impl HostFacts {
    pub fn of(Candidate { host, load, needs }: &Candidate, vm: &VmSpec) -> Self {
        let [vm_labels, recent_vm_labels] = load.tenants.to_counts(&vm.labels);
        Self {
            capacity: host.capacity.clone(),
            used: load.used.clone(),
            needs: needs.clone(),
            vms: load.vms,
            remote: host.remote,
            labels: host.settings.labels.clone(),
            prices: host.settings.prices.clone(),
            images: host.images.clone(),
            vm_labels,
            recent_vm_labels,
        }
    }

    fn to_candidate(&self, name: &Name) -> Candidate {
        let Self { capacity, used, needs, vms, remote, labels, prices, images, .. } = self.clone();
        let mut host = HostAdvert::bare(name.clone(), Timestamp::default());
        (host.capacity, host.remote, host.images) = (capacity, remote, images);
        (host.settings.labels, host.settings.prices) = (labels, prices);
        let tenants = Arc::new(Tenants::from_counts([&self.vm_labels, &self.recent_vm_labels]));
        Candidate { host: Arc::new(host), load: Load { used, vms, tenants }, needs }
    }
}

impl Explanation {
    /// What the policy was asked.
    pub fn question(&self) -> Question {
        let candidate = |host: &HostOutcome| Some(host.facts.as_ref()?.to_candidate(&host.name));
        let mut candidates: Vec<_> = self.hosts.iter().filter_map(candidate).collect();
        candidates.sort_by(|a, b| a.host.name.cmp(&b.host.name));
        let mut vm = self.vm.clone();
        Arc::make_mut(&mut vm).derived.refs = self.image_refs.clone();
        Question { vm, candidates: candidates.into(), seed: self.seed }
    }

    /// The host that the policy put first, whether or not that one took the VM.
    pub fn first_choice(&self) -> Option<&Name> {
        self.hosts.first().filter(|host| host.score.is_some()).map(|host| &host.name)
    }
}
