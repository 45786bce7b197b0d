//! A `Worker`: one pool for each of its pools and zones.

use super::{images, server};
use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::Object;
use crate::output::Output;
use crate::scope::Scope;
use crate::sources::rollout::{self, Part};

pub(crate) fn convert_worker(worker: &Object, scope: &Scope<'_>, out: &mut Output) -> Result<()> {
    let cloud = worker.get("spec.type");
    if cloud.is_given() && !cloud.take_if("openstack") {
        out.decline(&worker.root(), "only a Worker whose spec.type is openstack converts");
        return Ok(());
    }
    let pools = worker.get("spec.pools").require()?.items()?;
    for from in &pools {
        let config = config_of(from, scope, out)?;
        let mut server = Draft::table(from);
        images::set_pool_image(&mut server, from, scope, out)?;
        server::fill_template(&mut server, from, &config, out)?;
        add_pool_per_zone(from, &config, &server, out)?;
    }
    images::add_recorded_images(&worker.get("status.providerStatus"), out)?;
    out.decline(&worker.get("spec.region"), "give it to the cloud's remote, as `settings.region`");
    let advice = "give the cloud's remote a clouds.yaml, as `secrets.clouds`";
    out.decline(&worker.get("spec.secretRef"), advice);
    Ok(())
}

pub(crate) fn decline_unused_config(
    config: &Object,
    _: &Scope<'_>,
    out: &mut Output,
) -> Result<()> {
    if !config.is_used() {
        let advice = "give it together with a Worker that has a pool with no providerConfig";
        out.decline(&config.root(), format!("it lacks a pool's name, size and image; {advice}"));
    }
    Ok(())
}

/// The pool's own `WorkerConfig`, or else one that is a document by itself.
fn config_of<'a>(pool: &Field<'a>, scope: &Scope<'a>, out: &mut Output) -> Result<Field<'a>> {
    let own = pool.get("providerConfig");
    let config = match scope.beside(pool.object, "WorkerConfig")[..] {
        _ if own.is_given() => own,
        [] => own,
        [only] => {
            out.note(&only.root(), "it is used for each pool that has no providerConfig");
            only.root()
        }
        _ => {
            let advice = "make each the providerConfig of its pool";
            return Err(pool.fault(format!("several WorkerConfigs could be for it; {advice}")));
        }
    };
    if config.get("kind").take_if("WorkerConfig") {
        config.get("apiVersion").take();
    }
    Ok(config)
}

fn add_pool_per_zone(
    from: &Field<'_>,
    config: &Field<'_>,
    server: &Draft,
    out: &mut Output,
) -> Result<()> {
    let (name, minimum) = (from.get("name").require()?, from.get("minimum").require()?);
    let (zones, policy) = (from.get("zones").items()?, config.get("serverGroup.policy"));
    let (total, of) = (minimum.count()?.unwrap_or(0), zones.len().max(1) as u64);
    if !from.get("maximum").take_if(&total.to_string()) {
        let reason = "a pool stays at its minimum until `shoal scale` changes that";
        out.decline(&from.get("maximum"), reason);
    }
    if of > 1 && policy.text()?.eq_ignore_ascii_case("affinity") {
        return Err(policy.fault("one hypervisor cannot be in several zones; give the pool one"));
    }
    from.get("updateStrategy").take_if("AutoRollingUpdate");
    for (at, index) in (0..of).enumerate() {
        let (mut pool, part) = (Draft::table(from), Part { index, of });
        let suffix = if of > 1 { format!("-z{}", index + 1) } else { String::new() };
        pool.set("name", &name, name.text()? + &suffix);
        pool.set("replicas", &minimum, part.share(total));
        pool.copy("server_group.policy", &policy)?;
        rollout::set_update_limits(&mut pool, from, part.share(total), part)?;
        pool.put("template", server.clone());
        if let Some(zone) = zones.get(at) {
            pool.copy("template.options.openstack.availability_zone", zone)?;
        }
        out.add("pool", pool);
    }
    Ok(())
}
