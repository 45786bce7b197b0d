//! What is asked of a policy, and which policy is asked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Digest, HostAdvert, Labels, Name, Resources, VmSpec};

/// How many departed VMs a host remembers the labels of.
const RECENT_VMS: usize = 64;
/// How many of the labels on a host's VMs a recorded decision keeps.
const RECORDED_LABELS: usize = 256;

/// A policy with its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyChoice {
    pub name: Name,
    /// The digest of the policy's code. None for a built-in, which each agent has in its own
    /// binary.
    #[serde(default)]
    pub digest: Option<Digest>,
    #[serde(default)]
    pub settings: Map<String, Value>,
}

impl PolicyChoice {
    /// A digest that differs between any two choices, settings included.
    pub fn stamp(&self) -> Digest {
        Digest::of(serde_json::json!(self).to_string())
    }
}

/// The policy of a cluster that has set none.
impl Default for PolicyChoice {
    fn default() -> Self {
        Self { name: "spread".parse().expect("a valid name"), digest: None, settings: Map::new() }
    }
}

/// A policy with its settings, and the digest of the code that it resolved to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyInUse {
    pub name: Name,
    pub digest: Digest,
    pub builtin: bool,
    pub settings: Map<String, Value>,
}

impl PolicyInUse {
    pub fn new(choice: PolicyChoice, code: Digest) -> Self {
        let PolicyChoice { name, digest, settings } = choice;
        Self { name, digest: code, builtin: digest.is_none(), settings }
    }

    pub fn choice(&self) -> PolicyChoice {
        let Self { name, digest, builtin, settings } = self.clone();
        PolicyChoice { name, digest: (!builtin).then_some(digest), settings }
    }
}

/// How many VMs carry each value of each key.
pub type LabelCounts = BTreeMap<String, BTreeMap<String, u32>>;

/// A VM's labels, in less memory than a map.
pub type LabelList = Arc<[(String, String)]>;

/// The labels of the VMs that a host has, and had.
#[derive(Clone, Debug, Default)]
pub struct Tenants {
    counts: HashMap<(String, String), u32>,
    departed: VecDeque<LabelList>,
}

impl Tenants {
    pub fn add(&mut self, labels: &LabelList) {
        for label in labels.iter() {
            *self.counts.entry(label.clone()).or_default() += 1;
        }
    }

    pub fn remove(&mut self, labels: &LabelList) {
        for label in labels.iter() {
            match self.counts.get_mut(label) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.counts.remove(label)),
            }
        }
    }

    pub fn note_departure(&mut self, labels: &LabelList) {
        self.departed.truncate(RECENT_VMS - 1);
        self.departed.push_front(labels.clone());
    }

    pub fn with_label(&self, label: &(String, String)) -> u32 {
        self.counts.get(label).copied().unwrap_or(0)
    }

    pub fn departed_with_label(&self, label: &(String, String)) -> u32 {
        self.departed.iter().map(|labels| u32::from(labels.contains(label))).sum()
    }

    /// Counts the labels of present VMs and of departed VMs. If there are too many labels, keeps
    /// those in `own` and the most common.
    pub(crate) fn to_counts(&self, own: &Labels) -> [LabelCounts; 2] {
        let mut departed = HashMap::<_, u32>::new();
        for label in self.departed.iter().flat_map(|labels| labels.iter()) {
            *departed.entry(label).or_default() += 1;
        }
        let present = self.counts.iter().map(|(label, count)| (label, *count));
        [Vec::from_iter(present), Vec::from_iter(departed)].map(|mut all| {
            if all.len() > RECORDED_LABELS {
                all.select_nth_unstable_by_key(RECORDED_LABELS, |(label, count)| {
                    (own.get(&label.0) != Some(&label.1), Reverse(*count), *label)
                });
            }
            let mut counts = LabelCounts::new();
            for ((key, value), count) in all.into_iter().take(RECORDED_LABELS) {
                counts.entry(key.clone()).or_default().insert(value.clone(), count);
            }
            counts
        })
    }

    pub(crate) fn from_counts(counts: [&LabelCounts; 2]) -> Self {
        let [present, departed] = counts.map(|counts| {
            counts.iter().flat_map(|(key, values)| {
                values.iter().map(|(value, count)| ((key.clone(), value.clone()), *count))
            })
        });
        let each_vm = |(label, count): (_, u32)| {
            std::iter::repeat_n(LabelList::from([label]), RECENT_VMS.min(count as usize))
        };
        Self { counts: present.collect(), departed: departed.flat_map(each_vm).collect() }
    }
}

/// What is on a host, or on its way there.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub used: Resources,
    pub vms: u32,
    pub tenants: Arc<Tenants>,
}

impl Load {
    pub fn add(&mut self, size: &Resources, labels: &LabelList) {
        self.used += size;
        self.vms += 1;
        if !labels.is_empty() {
            Arc::make_mut(&mut self.tenants).add(labels);
        }
    }

    pub fn remove(&mut self, size: &Resources, labels: &LabelList) {
        self.used -= size;
        self.vms -= 1;
        if !labels.is_empty() {
            Arc::make_mut(&mut self.tenants).remove(labels);
        }
    }
}

/// A host that passed every hard rule.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub host: Arc<HostAdvert>,
    pub load: Load,
    pub needs: Resources,
}

/// One decision's input.
#[derive(Clone, Debug)]
pub struct Question {
    pub vm: Arc<VmSpec>,
    pub candidates: Arc<[Candidate]>,
    /// The seed of the policy's randomness.
    pub seed: u64,
}

/// A policy's answer.
#[derive(Clone, Debug)]
pub struct Ranking {
    /// One verdict for each candidate, or an error that names the policy.
    pub verdicts: Result<Vec<Verdict>, String>,
    pub log: Vec<LogLine>,
}

impl From<Result<Vec<Verdict>, String>> for Ranking {
    fn from(verdicts: Result<Vec<Verdict>, String>) -> Self {
        Self { verdicts, log: Vec::new() }
    }
}

/// One line that a policy logged while it ranked hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub level: Level,
    pub message: String,
}

/// The severity of a line in a policy's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Warn,
    Error,
    #[serde(other)]
    Info,
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A policy's judgement of one candidate host.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The host's score, which is always finite. The highest is asked first.
    Score(f64),
    Reject(String),
}
