//! What each server of a worker pool is like.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::output::Output;
use crate::quantity;

pub(super) fn fill_template(
    vm: &mut Draft,
    pool: &Field<'_>,
    config: &Field<'_>,
    out: &mut Output,
) -> Result<()> {
    set_size(vm, pool, config, out)?;
    set_user_data(vm, &pool.get("userData"))?;
    let advice = "a Secret's values are never printed; give the pool's template a `user_data`";
    out.decline(&pool.get("userDataSecretRef"), advice);
    vm.copy_entries("labels", &pool.get("labels"))?;
    for label in config.get("machineLabels").items()? {
        vm.copy_entry("labels", &label.get("name").require()?.text()?, &label.get("value"))?;
    }
    vm.copy_entries("annotations", &pool.get("annotations"))?;
    vm.put("options.openstack", build_options(pool, config)?);
    Ok(())
}

fn set_size(vm: &mut Draft, pool: &Field<'_>, config: &Field<'_>, out: &mut Output) -> Result<()> {
    let capacity = |key| {
        let under = |from: &Field<'_>| from.get("nodeTemplate.capacity").key(key).is_given();
        if under(config) { config } else { pool }.get("nodeTemplate.capacity").key(key)
    };
    let (cpu, memory, disk) = (capacity("cpu"), capacity("memory"), pool.get("volume.size"));
    if cpu.is_given() {
        vm.set("cpu", &cpu, quantity::take_whole_number(&cpu, out)?);
    }
    if memory.is_given() {
        vm.set("memory", &memory, quantity::take_size(&memory)?);
    }
    if !cpu.is_given() || !memory.is_given() {
        let advice = "add its `cpu` and `memory`, or a server counts as the remote's `defaults`";
        out.note(&pool.get("machineType"), format!("the flavor's size is not given; {advice}"));
    }
    if disk.is_given() {
        vm.set("disk", &disk, quantity::take_size(&disk)?);
        out.note(&disk, "no volume is made, so the flavor's own disk must be this large");
    }
    Ok(())
}

fn set_user_data(vm: &mut Draft, field: &Field<'_>) -> Result<()> {
    let encoded = String::from_iter(field.text()?.split_whitespace());
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let text = text.ok_or_else(|| field.fault("expected UTF-8 text in base64; encode it so"))?;
    if !text.is_empty() {
        vm.set("user_data", field, text);
    }
    Ok(())
}

fn build_options(pool: &Field<'_>, config: &Field<'_>) -> Result<Draft> {
    let (mut options, site) =
        (Draft::table(pool), pool.object.get("spec.infrastructureProviderStatus"));
    if site.get("kind").take_if("InfrastructureStatus") {
        site.get("apiVersion").take();
    }
    options.copy("flavor", &pool.get("machineType").require()?)?;
    options.push_text("networks", &site.get("networks.id"))?;
    options.copy("key_name", &site.get("node.keyName"))?;
    for group in site.get("securityGroups").items()? {
        if group.get("purpose").take_if("nodes") {
            options.push_text("security_groups", &group.get("name").or(group.get("id")))?;
        }
    }
    for group in config.get("additionalSecurityGroups").items()? {
        options.push_text("security_groups", &group)?;
    }
    Ok(options)
}
