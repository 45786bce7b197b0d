//! How the policy is doing, as this agent sees it.

use shoal_cluster::Standing;
use shoal_model::Rule;
use shoal_model::api::Vm;
use shoal_placement::POLICY_FAILED;

use crate::Node;

/// Each is read from the disk, and a queue can be long.
const MOST_READ: usize = 100;

impl Node {
    /// The name of the policy in use, or why there is none.
    pub fn policy_name(&self) -> Result<String, String> {
        self.state.lock().policy.clone().map(|loaded| loaded.in_use.name.to_string())
    }

    /// A VM that waits because the policy failed, or rejected every host with room.
    pub async fn queued_by_policy(&self) -> Option<Vm> {
        let queued: Vec<_> = {
            let index = &self.state.lock().index;
            let is_queued = |uid: &_| {
                index
                    .vm(*uid)
                    .is_some_and(|vm| vm.is_live() && matches!(vm.standing(), Standing::Queued))
            };
            index.vm_uids().filter(is_queued).take(MOST_READ).collect()
        };
        // A full host counts as a nearer miss, so `reason` alone could hide a rejection.
        let is_rejected =
            |vm: &Vm| vm.status.rejections.iter().any(|it| it.reason == Rule::PolicyRejected);
        for uid in queued {
            if let Ok(Some(vm)) = self.view_of(uid).await
                && (vm.status.reason == POLICY_FAILED || is_rejected(&vm))
            {
                return Some(vm);
            }
        }
        None
    }
}
