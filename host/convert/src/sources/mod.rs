//! The kinds that convert, and what converts each.

mod gardener;
mod kubegems;
mod liqo;
mod liquid_metal;
pub(crate) mod orchard;
mod rollout;

use serde_json::Value;

use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::{Scope, Sources};
use gardener::{images, worker};
use liquid_metal::{hosts, machine, pool, replicas};

/// The kinds that convert, in the order that they are converted. Those with no name come last,
/// because only then is it known whether another object has used them.
pub(crate) const SOURCES: Sources = Sources(&[
    ("Microvm", |it| it["kind"] == "Microvm", machine::convert_microvm),
    ("MicrovmDeployment", |it| it["kind"] == "MicrovmDeployment", replicas::convert_deployment),
    ("MicrovmReplicaSet", |it| it["kind"] == "MicrovmReplicaSet", replicas::convert_replica_set),
    ("MicrovmTemplate", |it| it["kind"] == "MicrovmTemplate", replicas::convert_template),
    ("MicrovmMachine", |it| it["kind"] == "MicrovmMachine", machine::convert_machine),
    ("KubeadmControlPlane", |it| it["kind"] == "KubeadmControlPlane", pool::convert_control_plane),
    ("MachineDeployment", |it| it["kind"] == "MachineDeployment", pool::convert_workers),
    ("MachineSet", |it| it["kind"] == "MachineSet", pool::convert_workers),
    ("MicrovmCluster", |it| it["kind"] == "MicrovmCluster", hosts::convert_cluster),
    ("Worker", |it| is_gardeners(it, "Worker"), worker::convert_worker),
    ("WorkerStatus", |it| is_gardeners(it, "WorkerStatus"), images::convert_status),
    ("EdgeTask", |it| it["kind"] == "EdgeTask", kubegems::convert_task),
    ("ResourceOffer", |it| it["kind"] == "ResourceOffer", liqo::convert_offer),
    ("Orchard's VM", orchard::is_vm, orchard::convert_vm),
    ("", |it| it["kind"] == "MicrovmMachineTemplate", pool::decline_unused_template),
    ("", |it| is_gardeners(it, "WorkerConfig"), worker::decline_unused_config),
    ("", |it| it["kind"] == "Secret", decline_secret),
]);

/// Whether the value is Gardener's object of this kind. `apiVersion` is checked as well, because
/// other projects have kinds of the same names.
fn is_gardeners(value: &Value, kind: &str) -> bool {
    value["kind"] == kind && value["apiVersion"].as_str().is_none_or(|it| it.contains("gardener"))
}

fn decline_secret(secret: &Object, _: &Scope<'_>, out: &mut Output) -> Result<()> {
    out.decline(&secret.root(), "a Secret's values are never printed or applied");
    Ok(())
}
