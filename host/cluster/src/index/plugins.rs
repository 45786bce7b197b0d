//! The policy in force, its shadow, and the plugins that were pushed.

use std::collections::BTreeMap;

use shoal_model::{Name, Uid};

use super::Affected;
use crate::kinds::{PolicySetting, Pushed, ShadowSetting};
use crate::{Body, Record};

/// The index of the policy in force, its shadow and the pushed plugins.
#[derive(Debug, Default)]
pub struct Plugins {
    policy: Option<PolicySetting>,
    shadow: Option<ShadowSetting>,
    pushed: BTreeMap<Uid, Pushed>,
    /// The highest generation seen. It is read from the records' envelopes, so that a new setting
    /// outranks even those that this release cannot read.
    pub policy_generation: u64,
    pub shadow_generation: u64,
}

impl Plugins {
    pub(super) const KINDS: [&str; 3] = [PolicySetting::KIND, ShadowSetting::KIND, Pushed::KIND];

    pub(super) fn put(&mut self, record: &Record) -> Option<Affected> {
        match &*record.kind {
            PolicySetting::KIND => {
                self.policy_generation = self.policy_generation.max(record.rank[0]);
                self.policy
                    .as_ref()
                    .is_none_or(|known| record.rank >= known.rank())
                    .then_some(())?;
                self.policy = Some(record.read()?);
            }
            ShadowSetting::KIND => {
                self.shadow_generation = record.rank[0];
                self.shadow = Some(record.read()?);
            }
            _ => drop(self.pushed.insert(record.uid, record.read()?)),
        }
        Some(Affected::Plugins)
    }

    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        self.pushed.remove(&uid).is_some()
    }

    pub fn policy(&self) -> Option<&PolicySetting> {
        self.policy.as_ref()
    }

    pub fn shadow(&self) -> Option<&ShadowSetting> {
        self.shadow.as_ref()
    }

    /// Lists the pushed plugins. Both sides of a partition may have pushed one name, so a name can
    /// come twice.
    pub fn pushed(&self) -> impl Iterator<Item = (Uid, &Pushed)> {
        self.pushed.iter().map(|(uid, pushed)| (*uid, pushed))
    }

    /// The plugin with this name. If several have the name, the oldest wins.
    pub fn named(&self, name: &Name) -> Option<(Uid, &Pushed)> {
        let bearers = self.pushed().filter(|(_, pushed)| pushed.name == *name);
        bearers.min_by_key(|(uid, pushed)| (pushed.created_at, *uid))
    }
}
