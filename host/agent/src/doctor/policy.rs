//! Whether the policy lets this agent place VMs.

use shoal_model::checkup::Check;
use shoal_node::Node;

const POLICY: &str = "policy";

pub(super) async fn check(node: &Node) -> Check {
    let name = match node.queries.policy.name_in_use() {
        Ok(name) => name,
        Err(cause) => return Check::fault(POLICY, cause, "see `shoal policy status`"),
    };
    match node.queries.policy.vm_queued_by_policy().await {
        Some(vm) => {
            let (vm, why) = (vm.spec.name, vm.status.message);
            let mend = format!("see `shoal explain {vm}`; `shoal policy rollback` undoes a swap");
            Check::warning(POLICY, format!("{name} keeps {vm} queued: {why}"), mend)
        }
        None => Check::ok(POLICY, format!("{name} is in use")),
    }
}
