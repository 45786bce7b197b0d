//! The microVM operator's `MicrovmDeployment`, `MicrovmReplicaSet` and `MicrovmTemplate`: pools.

use super::{hosts, machine, pool, spec};
use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;

/// Converts a `MicrovmDeployment`. That kind runs its full replica count on every host, so each
/// host gets its own pool.
pub(crate) fn convert_deployment(
    object: &Object,
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    let (hosts, from) = (object.get("spec.hosts"), object.get("spec.template"));
    if scope.is_task {
        out.decline(&hosts, "a member runs on its task's host");
        let pool = build_pool(object, &from, out)?;
        out.add("pool", pool);
        return Ok(());
    }
    let all = hosts.items()?;
    if all.is_empty() {
        return Err(hosts.fault("is missing or empty; list the hosts, each with its `endpoint`"));
    }
    for host in &all {
        let (mut pool, name) = (build_pool(object, &from, out)?, object.get("metadata.name"));
        let remote = hosts::add_microvm_remote(host, &from.get("spec"), scope, out)?;
        pool.set("name", &name, format!("{}-{remote}", name.text()?));
        pool.set("template.host", host, &*remote);
        out.add("pool", pool);
    }
    Ok(())
}

pub(crate) fn convert_replica_set(
    object: &Object,
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    if pool::is_made_by(object, "MicrovmDeployment", scope)? {
        out.decline(&object.root(), "the pools of its MicrovmDeployment make its microVMs");
        return Ok(());
    }
    let from = object.get("spec.template");
    let mut pool = build_pool(object, &from, out)?;
    let (host, spec) = (object.get("spec.host"), from.get("spec"));
    machine::set_host(pool.at("template"), (&host, &spec), scope, out)?;
    out.add("pool", pool);
    Ok(())
}

pub(crate) fn convert_template(object: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    let from = object.get("template").require()?;
    let (mut pool, spec) = (build_pool(object, &from, out)?, from.get("spec"));
    machine::set_host(pool.at("template"), (&spec.get("host"), &spec), scope, out)?;
    out.note(&object.root(), "its pool begins with one member; `shoal scale` sets another count");
    out.add("pool", pool);
    Ok(())
}

fn build_pool(object: &Object, from: &Field<'_>, out: &mut Output) -> Result<Draft> {
    let mut pool = pool::start_pool(object)?;
    let mut vm = Draft::table(from);
    spec::copy_metadata(&mut vm, &from.get("metadata"))?;
    spec::set_machine(&mut vm, &from.get("spec"), out)?;
    machine::set_access(&mut vm, &from.get("spec"), out)?;
    pool.put("template", vm);
    // The operator never replaces a microVM that runs.
    pool.set("update.strategy", from, "on-finish");
    Ok(pool)
}
