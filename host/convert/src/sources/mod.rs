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
use crate::place::{Fault, Result};
use gardener::{images, worker};
use liquid_metal::{hosts, machine, pool, replicas};

type Recognise = fn(&Value) -> bool;
/// Takes what it can of an object. What it leaves is listed for it.
type Convert = fn(&Object, &Scope<'_>, &mut Output) -> Result<()>;

/// The name for users, which is empty for a kind that converts only as part of another.
/// They run in this order, so those come last: by then it is known whether they were used.
const SOURCES: &[(&str, Recognise, Convert)] = &[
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
];

/// The objects that can refer to each other: those of all the files, or of one task.
pub(crate) struct Scope<'a> {
    pub(crate) objects: &'a [Object],
    pub(crate) is_task: bool,
    /// Whether Orchard's defaults, which name a Mac, bind.
    pub(crate) has_tart: bool,
}

impl<'a> Scope<'a> {
    /// Those of a kind that `from` can refer to.
    fn beside(&self, from: &Object, kind: &str) -> Vec<&'a Object> {
        self.objects.iter().filter(|one| one.is(kind) && one.is_beside(from)).collect()
    }

    fn find(&self, from: &Object, kind: &str, name: &str) -> Option<&'a Object> {
        self.beside(from, kind).into_iter().find(|one| one.is_named(name))
    }
}

pub(crate) fn knows(value: &Value) -> bool {
    SOURCES.iter().any(|(_, recognise, _)| recognise(value))
}

pub(crate) fn kinds() -> String {
    Vec::from_iter(names()).join(", ")
}

fn names() -> impl Iterator<Item = &'static str> {
    SOURCES.iter().map(|(name, ..)| *name).filter(|name| !name.is_empty())
}

pub(crate) fn convert_all(scope: &Scope<'_>, out: &mut Output) {
    for (_, recognise, convert) in SOURCES {
        for object in scope.objects.iter().filter(|it| recognise(&it.value)) {
            if let Err(fault) = convert(object, scope, out) {
                out.faults.push(fault);
            }
        }
    }
    out.faults.extend(scope.objects.iter().filter_map(misspelt));
    out.notes.extend(scope.objects.iter().filter_map(Object::leftovers));
}

/// A kind that is only written wrongly would else be passed over as one with no meaning.
fn misspelt(object: &Object) -> Option<Fault> {
    let kind = object.value["kind"].as_str()?;
    let word = kind.trim_matches(|c: char| !c.is_alphanumeric());
    let meant = names().find(|name| *name != kind && name.eq_ignore_ascii_case(word))?;
    Some(object.get("kind").fault(format!("unknown kind; did you mean `{meant}`?")))
}

/// Other projects have kinds of these names too.
fn is_gardeners(value: &Value, kind: &str) -> bool {
    value["kind"] == kind && value["apiVersion"].as_str().is_none_or(|it| it.contains("gardener"))
}

fn secret(secret: &Object, _: &Scope<'_>, out: &mut Output) -> Result<()> {
    out.decline(&secret.root(), "a Secret's values are never printed or applied");
    Ok(())
}
