//! Reads and checks a pool's entry.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::vm::read_vm;
use crate::document::{Invalid, typed_entry};
use crate::object::{Spec, strip};
use crate::pool::{
    MAX_STEM_BYTES, PoolSpec, ServerGroup, Strategy, Template, Update, check_replicas,
};
use crate::{Count, Name, OnHostLost};

#[derive(Deserialize)]
#[serde(expecting = "a pool's keys and values")]
struct PoolInput {
    name: Name,
    replicas: Option<Count>,
    server_group: Option<ServerGroup>,
    #[serde(default)]
    update: Update,
    template: Map<String, Value>,
}

/// Reads and checks a pool's entry. `on_host_lost` is the default for a template that gives none.
pub(crate) fn read_pool(mut entry: Value, on_host_lost: OnHostLost) -> Result<PoolSpec, Invalid> {
    // An unset variable in a generated manifest must not shrink the pool to the default count.
    if entry.get("replicas").is_some_and(Value::is_null) {
        return Err(Invalid::at(["replicas"], "is empty; give a number"));
    }
    strip(&mut entry, PoolSpec::KIND)?;
    let PoolInput { name, replicas, server_group, update, template } = typed_entry(entry)?;
    let template =
        read_template(template, on_host_lost).map_err(|fault| fault.under(&["template"]))?;
    if name.len() > MAX_STEM_BYTES {
        let rule = format!("may have {MAX_STEM_BYTES} characters, since members add a number");
        return Err(Invalid::at(["name"], rule));
    }
    if update.strategy == Strategy::Rolling && update.max_surge.0 + update.max_unavailable.0 == 0 {
        let cause = "with a `max_surge` of 0 too, no member could ever be replaced; raise one";
        return Err(Invalid::at(["update", "max_unavailable"], cause));
    }
    let replicas = replicas.unwrap_or(Count(1));
    check_replicas(replicas)?;
    Ok(PoolSpec { name, replicas, server_group, update, template })
}

fn read_template(
    mut keys: Map<String, Value>,
    on_host_lost: OnHostLost,
) -> Result<Template, Invalid> {
    keys.retain(|key, value| {
        !(value.is_null() && ["name", "kind", "on_host_lost"].contains(&key.as_str()))
    });
    keys.entry("on_host_lost").or_insert(json!(on_host_lost));
    if keys.insert("name".into(), Template::NAME.into()).is_some() {
        return Err(Invalid::at(["name"], "members are named after their pool; leave it out"));
    }
    read_vm(keys.into()).map(Template)
}
