//! What is asked of a policy, and which policy is asked.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Digest, HostAdvert, Name, Resources, VmSpec};

/// How many departed VMs a host remembers the labels of.
const RECENT_VMS: usize = 64;

/// A policy with its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyChoice {
    pub name: Name,
    /// None for a built-in, which each agent has in its own binary.
    #[serde(default)]
    pub digest: Option<Digest>,
    #[serde(default)]
    pub settings: Map<String, Value>,
}

impl PolicyChoice {
    /// Differs between any two choices, settings included.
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
    /// For the policy's randomness.
    pub seed: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Always finite.
    Score(f64),
    Reject(String),
}
