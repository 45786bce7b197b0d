//! Converts a `MicrovmMachineTemplate`, with the object that sets its replica count, into a pool.

use super::{cluster_api, spec};
use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;
use crate::sources::rollout::{self, Part};

const TEMPLATE: &str = "MicrovmMachineTemplate";

pub(crate) fn convert_control_plane(
    owner: &Object,
    scope: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    let Some(mut pool) = build_pool(owner, scope, out)? else { return Ok(()) };
    pool.set("template.control_plane", &owner.root(), true);
    set_update(&mut pool, owner, owner.get("spec.rolloutStrategy"))?;
    out.add("pool", pool);
    Ok(())
}

/// Converts a `MachineDeployment` or a `MachineSet`.
pub(crate) fn convert_workers(owner: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    if is_made_by(owner, "MachineDeployment", scope)? {
        out.decline(&owner.root(), "the pool of its MachineDeployment makes its machines");
        return Ok(());
    }
    let Some(mut pool) = build_pool(owner, scope, out)? else { return Ok(()) };
    set_update(&mut pool, owner, owner.get("spec.strategy"))?;
    let steady =
        owner.get("spec.minReadySeconds").or(machine_template(owner).get("spec.minReadySeconds"));
    if let Some(seconds) = steady.count()? {
        pool.set("update.min_ready", &steady, format!("{seconds}s"));
    }
    out.add("pool", pool);
    Ok(())
}

pub(crate) fn decline_unused_template(
    template: &Object,
    _: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    if !template.is_used() {
        let advice = "add the KubeadmControlPlane, MachineDeployment or MachineSet that names it";
        out.decline(&template.root(), format!("nothing gives its replicas; {advice}"));
    }
    Ok(())
}

/// Whether the object has a Kubernetes owner of this kind that is being converted too.
pub(super) fn is_made_by(object: &Object, kind: &str, scope: &Scope<'_>) -> Result<bool> {
    let is_here = |parent: &Field<'_>| {
        let name = parent.get("name").look().unwrap_or_default();
        parent.get("kind").value == kind && scope.find(object, kind, &name).is_some()
    };
    Ok(object.get("metadata.ownerReferences").items()?.iter().any(is_here))
}

/// A pool with the name and the replicas of `owner`.
pub(super) fn start_pool(owner: &Object) -> Result<Draft> {
    let mut pool = Draft::named(&owner.root(), owner.get("metadata.name"))?;
    let replicas = owner.get("spec.replicas");
    if replicas.value == "" {
        return Err(replicas.fault("is empty; give a number"));
    }
    // An autoscaled object has no count. Leave it unset, so that applying again undoes no scaling.
    if let Some(count) = replicas.count()? {
        pool.set("replicas", &replicas, count);
    }
    Ok(pool)
}

pub(super) fn is_pooled(template: &Object, scope: &Scope<'_>) -> bool {
    let kinds = ["KubeadmControlPlane", "MachineDeployment", "MachineSet"];
    let mut owners = kinds.into_iter().flat_map(|kind| scope.beside(template, kind));
    owners.any(|owner| {
        find_template_reference(owner).get("name").look().is_some_and(|it| template.is_named(&it))
    })
}

fn machine_template(owner: &Object) -> Field<'_> {
    owner.get("spec.template").or(owner.get("spec.machineTemplate"))
}

/// Finds the reference to the machine template, whose path varies by kind and Cluster API version.
fn find_template_reference(owner: &Object) -> Field<'_> {
    let machines = machine_template(owner);
    let newer = machines.get("spec.infrastructureRef").or(machines.get("infrastructureRef"));
    newer.or(owner.get("spec.infrastructureTemplate"))
}

/// Builds the pool for `owner`, or returns `None` if its machines are not microVMs.
fn build_pool(owner: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<Option<Draft>> {
    let reference = find_template_reference(owner).require()?;
    let (kind, name) = (reference.get("kind").require()?, reference.get("name").require()?);
    if kind.text()? != TEMPLATE {
        out.decline(&owner.root(), format!("its machines are not from a {TEMPLATE}"));
        return Ok(None);
    }
    let wanted = name.text()?;
    let template = scope.find(owner, TEMPLATE, &wanted).ok_or_else(|| {
        name.fault(format!(
            "no {TEMPLATE} beside it is named {wanted:?}; add it, as with another -f"
        ))
    })?;
    reference.get("apiVersion").or(reference.get("apiGroup")).take();

    let mut pool = start_pool(owner)?;
    let from = template.get("spec.template");
    let mut vm = Draft::table(&from);
    spec::copy_metadata(&mut vm, &from.get("metadata"))?;
    spec::copy_metadata(&mut vm, &machine_template(owner).get("metadata"))?;
    spec::set_machine(&mut vm, &from.get("spec"), out)?;
    spec::set_login(&mut vm, &cluster_api::find_ssh_users(owner, &from.get("spec"), scope), out)?;
    pool.put("template", vm);
    Ok(Some(pool))
}

fn set_update(pool: &mut Draft, owner: &Object, strategy: Field<'_>) -> Result<()> {
    let strategy = strategy.or(owner.get("spec.rollout.strategy"));
    // A MachineSet never replaces a machine that runs.
    if owner.is("MachineSet") || strategy.get("type").take_if("OnDelete") {
        pool.set("update.strategy", &strategy, "on-finish");
        return Ok(());
    }
    strategy.get("type").take_if("RollingUpdate");
    let replicas = owner.get("spec.replicas").count()?.unwrap_or(1);
    rollout::set_update_limits(pool, &strategy.get("rollingUpdate"), replicas, Part::WHOLE)
}
