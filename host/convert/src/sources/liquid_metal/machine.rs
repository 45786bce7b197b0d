//! `Microvm` and `MicrovmMachine`: one VM each.

use super::cluster_api::{cluster_api_label, find_ssh_users};
use super::{hosts, pool, spec};
use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;

pub(crate) fn convert_microvm(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    if pool::is_made_by(object, "MicrovmReplicaSet", scope)? {
        out.decline(&object.root(), "the pool of its MicrovmReplicaSet makes such microVMs");
        return Ok(());
    }
    let (mut vm, spec) = (build_vm(object, out)?, object.get("spec"));
    set_access(&mut vm, &spec, out)?;
    set_host(&mut vm, (&spec.get("host"), &spec), scope, out)?;
    out.add("vm", vm);
    Ok(())
}

/// Sets the VM's login and user data from the operator's `spec`.
pub(super) fn set_access(vm: &mut Draft, spec: &Field<'_>, out: &mut Output) -> Result<()> {
    spec::set_login(vm, &spec.get("sshPublicKeys"), out)?;
    let script = spec.get("userdata");
    if !script.text()?.is_empty() {
        vm.set("user_data", &script, script.value.as_str().map_or(script.text()?, str::to_owned));
    }
    if script.look().is_some_and(|text| text.contains("${")) {
        out.note(&script, "its ${…} are left for the guest, and not taken from the environment");
    }
    Ok(())
}

pub(super) fn set_host(
    vm: &mut Draft,
    (host, spec): (&Field<'_>, &Field<'_>),
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    if scope.is_task {
        out.decline(host, "a member runs on its task's host");
    } else if host.get("endpoint").is_given() {
        vm.set("host", host, &*hosts::add_microvm_remote(host, spec, scope, out)?);
    } else {
        vm.copy("host", &host.get("name"))?;
    }
    Ok(())
}

pub(crate) fn convert_machine(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    let source = object.get("metadata.annotations").key("cluster.x-k8s.io/cloned-from-name");
    let template = source.look().and_then(|it| scope.find(object, "MicrovmMachineTemplate", &it));
    if template.is_some_and(|template| pool::is_pooled(template, scope)) {
        out.decline(&object.root(), "the pool of its template makes such machines");
        return Ok(());
    }
    let (mut vm, role) = (build_vm(object, out)?, cluster_api_label(object, "control-plane"));
    if !role.value.is_null() {
        vm.set("control_plane", &role, true);
    }
    spec::set_login(&mut vm, &find_ssh_users(object, &object.get("spec"), scope), out)?;
    out.add("vm", vm);
    Ok(())
}

fn build_vm(object: &Object, out: &mut Output) -> Result<Draft> {
    let mut vm = Draft::named(&object.root(), object.get("metadata.name"))?;
    spec::copy_metadata(&mut vm, &object.get("metadata"))?;
    spec::set_machine(&mut vm, &object.get("spec"), out)?;
    Ok(vm)
}
