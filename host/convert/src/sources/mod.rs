//! The kinds that convert, and what converts each.

mod gardener;
mod kubegems;
mod liqo;
mod liquid_metal;
pub(crate) mod orchard;
mod rollout;

use serde_json::Value;

use crate::object::Object;
use crate::output::Output;
use crate::place::Result;
use crate::scope::{Scope, Sources};
use gardener::{images, worker};
use liquid_metal::{hosts, machine, pool, replicas};

/// Kinds are converted in this order. Those with no name come last, because only then is it known
/// whether another object has used them.
pub(crate) const SOURCES: Sources = Sources(&[
    ("Microvm", |it| it["kind"] == "Microvm", machine::microvm),
    ("MicrovmDeployment", |it| it["kind"] == "MicrovmDeployment", replicas::deployment),
    ("MicrovmReplicaSet", |it| it["kind"] == "MicrovmReplicaSet", replicas::replica_set),
    ("MicrovmTemplate", |it| it["kind"] == "MicrovmTemplate", replicas::template),
    ("MicrovmMachine", |it| it["kind"] == "MicrovmMachine", machine::machine),
    ("KubeadmControlPlane", |it| it["kind"] == "KubeadmControlPlane", pool::control_plane),
    ("MachineDeployment", |it| it["kind"] == "MachineDeployment", pool::workers),
    ("MachineSet", |it| it["kind"] == "MachineSet", pool::workers),
    ("MicrovmCluster", |it| it["kind"] == "MicrovmCluster", hosts::cluster),
    ("Worker", |it| is_gardeners(it, "Worker"), worker::worker),
    ("WorkerStatus", |it| is_gardeners(it, "WorkerStatus"), images::status),
    ("EdgeTask", |it| it["kind"] == "EdgeTask", kubegems::task),
    ("ResourceOffer", |it| it["kind"] == "ResourceOffer", liqo::offer),
    ("Orchard's VM", orchard::is_vm, orchard::vm),
    ("", |it| it["kind"] == "MicrovmMachineTemplate", pool::template),
    ("", |it| is_gardeners(it, "WorkerConfig"), worker::config),
    ("", |it| it["kind"] == "Secret", secret),
]);

/// Checks `apiVersion` as well as the kind, because other projects have kinds of the same names.
fn is_gardeners(value: &Value, kind: &str) -> bool {
    value["kind"] == kind && value["apiVersion"].as_str().is_none_or(|it| it.contains("gardener"))
}

fn secret(secret: &Object, _: &Scope<'_>, out: &mut Output) -> Result<()> {
    out.decline(&secret.root(), "a Secret's values are never printed or applied");
    Ok(())
}
