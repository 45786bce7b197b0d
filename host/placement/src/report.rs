//! Says why a VM is queued.

use shoal_model::document::Invalid;
use shoal_model::{Rejection, Rule, VmSpec, clip};

/// How many rejections are kept, so that the record stays small in a large cluster. The nearest
/// misses are the ones kept.
const MAX_REJECTIONS: usize = 64;
const POLICY_FAILED: &str = "policy-failed";

/// Why no host took a VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    /// A stable word: the nearest miss's rule, `no-hosts` or `policy-failed`.
    pub reason: String,
    pub message: String,
    pub rejections: Vec<Rejection>,
}

impl Unplaced {
    pub fn policy_failed(message: String) -> Self {
        Self { reason: POLICY_FAILED.into(), message, rejections: Vec::new() }
    }

    /// Sums up the hosts' rejections of a VM, with the nearest misses first.
    pub fn rejected(vm: &VmSpec, mut rejections: Vec<Rejection>) -> Self {
        rejections.sort_by(|a, b| {
            b.reason.cmp(&a.reason).then_with(|| (&a.message, &a.host).cmp(&(&b.message, &b.host)))
        });
        let Some(nearest) = rejections.first() else {
            let message = match &vm.host {
                Some(host) => format!("there is no host named {host}"),
                None => "the cluster has no hosts".into(),
            };
            return Self { reason: "no-hosts".into(), message, rejections };
        };
        let reason = nearest.reason.to_string();
        let groups = rejections.chunk_by(|a, b| a.message == b.message).map(|group| {
            let hosts = match group {
                [first, _, _, _, ..] => format!("{} and {} others", first.host, group.len() - 1),
                _ => group.iter().map(|one| &*one.host).collect::<Vec<_>>().join(", "),
            };
            format!("{hosts}: {}", group[0].message)
        });
        let message = clip(groups.collect::<Vec<_>>().join("; "), 1024);
        rejections.truncate(MAX_REJECTIONS);
        Self { reason, message, rejections }
    }

    pub fn is_policy_failure(&self) -> bool {
        self.reason == POLICY_FAILED
    }

    /// Whether a VM leaving some host could change the outcome. A policy may judge by load too.
    pub fn wants_room(&self) -> bool {
        self.rejections.first().is_some_and(|nearest| nearest.reason >= Rule::PolicyRejected)
    }

    /// The fault, if every host that could ever take the VM found its spec invalid.
    pub fn fault(&self, vm: &VmSpec) -> Option<Invalid> {
        let nearest = self.rejections.first().filter(|nearest| nearest.reason == Rule::Invalid)?;
        let message = format!("no host can run {}: {}", vm.name, self.message);
        Some(Invalid { path: field_in(&nearest.message, vm).unwrap_or_default(), message })
    }
}

/// The spec path that a message of the form `PROVIDER: FIELD: CAUSE` names. A provider's `options`
/// map to `options.PLUGIN` in the VM's spec.
fn field_in(message: &str, vm: &VmSpec) -> Option<Vec<String>> {
    let [provider, field, _] = message.splitn(3, ": ").collect::<Vec<_>>()[..] else { return None };
    let mut path: Vec<_> = field.split('.').map(str::to_owned).collect();
    if path[0] == "options" {
        let plugin =
            vm.options.keys().find(|plugin| ***plugin == *provider).or(vm.options.keys().next())?;
        path.insert(1, plugin.to_string());
    }
    vm.to_value().get(&path[0]).map(|_| path)
}
