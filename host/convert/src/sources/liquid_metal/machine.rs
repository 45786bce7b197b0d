//! `Microvm` and `MicrovmMachine`: one VM each.

use super::cluster_api::{label, users};
use super::{hosts, pool, spec};
use crate::draft::Draft;
use crate::field::Field;
use crate::object::Object;
use crate::output::Output;
use crate::place::Result;
use crate::scope::Scope;

pub(crate) fn microvm(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    if pool::is_made_by(object, "MicrovmReplicaSet", scope)? {
        out.decline(&object.root(), "the pool of its MicrovmReplicaSet makes such microVMs");
        return Ok(());
    }
    let (mut vm, spec) = (vm(object, out)?, object.get("spec"));
    access(&mut vm, &spec, out)?;
    host(&mut vm, (&spec.get("host"), &spec), scope, out)?;
    out.add("vm", vm);
    Ok(())
}

/// The login and the user data of the operator's `spec`.
pub(super) fn access(vm: &mut Draft, spec: &Field<'_>, out: &mut Output) -> Result<()> {
    spec::login(vm, &spec.get("sshPublicKeys"), out)?;
    let script = spec.get("userdata");
    if !script.text()?.is_empty() {
        vm.set("user_data", &script, script.value.as_str().map_or(script.text()?, str::to_owned));
    }
    if script.look().is_some_and(|text| text.contains("${")) {
        out.note(&script, "its ${…} are left for the guest, and not taken from the environment");
    }
    Ok(())
}

pub(super) fn host(
    vm: &mut Draft,
    (host, spec): (&Field<'_>, &Field<'_>),
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    if scope.is_task {
        out.decline(host, "a member runs on its task's host");
    } else if host.get("endpoint").is_given() {
        vm.set("host", host, &*hosts::of_microvm(host, spec, scope, out)?);
    } else {
        vm.copy("host", &host.get("name"))?;
    }
    Ok(())
}

pub(crate) fn machine(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    let source = object.get("metadata.annotations").key("cluster.x-k8s.io/cloned-from-name");
    let template = source.look().and_then(|it| scope.find(object, "MicrovmMachineTemplate", &it));
    if template.is_some_and(|template| pool::is_pooled(template, scope)) {
        out.decline(&object.root(), "the pool of its template makes such machines");
        return Ok(());
    }
    let (mut vm, role) = (vm(object, out)?, label(object, "control-plane"));
    if !role.value.is_null() {
        vm.set("control_plane", &role, true);
    }
    spec::login(&mut vm, &users(object, &object.get("spec"), scope), out)?;
    out.add("vm", vm);
    Ok(())
}

fn vm(object: &Object, out: &mut Output) -> Result<Draft> {
    let mut vm = Draft::named(&object.root(), object.get("metadata.name"))?;
    spec::metadata(&mut vm, &object.get("metadata"))?;
    spec::machine(&mut vm, &object.get("spec"), out)?;
    Ok(vm)
}
