//! Splits an entry into fields. The judge has its own code for this, independent of the product's.

use std::collections::BTreeMap;

use serde_json::Value;

/// Values by path, such as `template.labels.team`. A task's VMs and pools are keyed by name.
pub(crate) type Fields = BTreeMap<String, Value>;

/// Tables whose keys are valid only together.
const WHOLES: [&str; 5] = ["startup", "login", "server_group", "update", "quota"];

/// Leaves out the name and the version, which a conflict may change, and what agents add.
pub(crate) fn fields_of(entry: &Value) -> Fields {
    let mut fields = Fields::new();
    add_fields("", entry, &mut fields);
    fields.retain(|path, _| !["name", "version", "cluster_id"].contains(&&**path));
    fields
}

fn add_fields(prefix: &str, table: &Value, fields: &mut Fields) {
    for (key, value) in table.as_object().into_iter().flatten() {
        let path = format!("{prefix}{key}");
        match value {
            _ if value.is_null() || key == "_derived" => {}
            Value::Object(keys) if WHOLES.contains(&&**key) => {
                let mut whole = keys.clone();
                fields
                    .extend(whole.remove("min_ready").map(|it| (format!("{path}.min_ready"), it)));
                fields.insert(path, whole.into());
            }
            Value::Object(_) => add_fields(&format!("{path}."), value, fields),
            Value::Array(members) if ["vm", "pool"].contains(&&*path) => {
                for member in members {
                    add_fields(
                        &format!("{path}.{}.", member["name"].as_str().unwrap()),
                        member,
                        fields,
                    );
                }
            }
            _ => drop(fields.insert(path, value.clone())),
        }
    }
}

/// For a field of a task's VM or pool, the path of its `name`, which exists as long as it does.
pub(super) fn presence_of(path: &str) -> Option<String> {
    let mut keys = path.split('.');
    let list = keys.next().filter(|list| ["vm", "pool"].contains(list))?;
    Some(format!("{list}.{}.name", keys.next()?))
}
