//! Takes an entry apart into the fields that are edited and merged alone, and puts it together.
//!
//! It works on JSON, so a key that is added later is a field of its own with no change here.
//! Invariant: every agent of a protocol splits an entry alike.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::VmSpec;
use crate::custody::HARMLESS;
use crate::derived::DERIVED_KEY;
use crate::image::ImageSpec;
use crate::object::Spec;
use crate::offer::OfferSpec;
use crate::pool::PoolSpec;
use crate::task::TaskSpec;

/// The kinds whose edits merge by field.
pub const EDITABLE_KINDS: [&str; 5] =
    ["vm", PoolSpec::KIND, TaskSpec::KIND, ImageSpec::KIND, OfferSpec::KIND];
/// Begins each key that a record stores beside its entry, such as a VM's count of boots.
pub const RECORD_PREFIX: char = '$';

/// The path to one field. A task's member is found by its name, and not by its place in the list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Field(Vec<String>);

/// An entry's fields. A field that the entry leaves out is absent from the map.
pub type Fields = BTreeMap<Field, Value>;

type Keys = Map<String, Value>;

/// How one level of an entry is split. Each key that it does not mention is one field.
struct Layout {
    /// Keys whose own keys are split further.
    tables: &'static [(&'static str, &'static Layout)],
    /// Keys that hold a list of named members.
    lists: &'static [(&'static str, &'static Layout)],
    group: Option<Group>,
}

/// Keys that are valid only together, and so are one field.
struct Group {
    name: &'static str,
    /// Whether a key is in the group, given the keys around it.
    has: fn(&Keys, &str) -> bool,
}

const MAP: Layout = Layout { tables: &[], lists: &[], group: None };
const VM_MAPS: [(&str, &Layout); 4] =
    [("labels", &MAP), ("annotations", &MAP), ("requires", &MAP), ("resources", &MAP)];
const VM: Layout =
    Layout { tables: &VM_MAPS, group: Some(Group { name: "power", has: goes_with_power }), ..MAP };
const TEMPLATE: Layout = Layout {
    tables: &VM_MAPS,
    group: Some(Group { name: "guest", has: goes_with_secrets }),
    ..MAP
};
const UPDATE: Layout =
    Layout { group: Some(Group { name: "bounds", has: |_, key| key != "min_ready" }), ..MAP };
const POOL: Layout =
    Layout { tables: &[("template", &TEMPLATE), ("update", &UPDATE), ("$images", &MAP)], ..MAP };
const TASK: Layout =
    Layout { tables: &[("$images", &MAP)], lists: &[("vm", &TEMPLATE), ("pool", &POOL)], ..MAP };
const IMAGE: Layout = Layout { tables: &[("refs", &MAP)], ..MAP };
const OFFER: Layout = Layout {
    tables: &[("labels", &MAP), ("prices", &MAP), ("requires", &MAP)],
    group: Some(Group { name: "share", has: |_, key| ["share", "quota"].contains(&key) }),
    ..MAP
};

/// Whether `key` merges together with `power`. For a lent VM the derived data does too, since it
/// holds the borrower's count of boots.
fn goes_with_power(vm: &Keys, key: &str) -> bool {
    ["power", "$boot"].contains(&key)
        || (key == DERIVED_KEY && vm.get(key).is_some_and(|it| it.get("loan").is_some()))
}

/// Whether `key` merges together with the template's secrets. A merge must not hand one edit's
/// secrets to another edit's script or image.
fn goes_with_secrets(vm: &Keys, key: &str) -> bool {
    let has = |key, part| vm.get(key).is_some_and(|table: &Value| table.get(part).is_some());
    let has_variables = vm.get("startup").and_then(|it| it.get("env")?.as_object());
    let has_secrets = vm.contains_key("user_data")
        || has("login", "password")
        || has_variables.is_some_and(|env| !env.is_empty());
    has_secrets && !HARMLESS.contains(&key)
}

fn layout_of(kind: &str) -> &'static Layout {
    match kind {
        PoolSpec::KIND => &POOL,
        TaskSpec::KIND => &TASK,
        ImageSpec::KIND => &IMAGE,
        OfferSpec::KIND => &OFFER,
        _ => &VM,
    }
}

/// Splits an entry of this kind into the fields that merge separately.
pub fn split(kind: &str, mut entry: Value) -> Fields {
    let mut fields = Fields::new();
    entry.sort_all_objects();
    if let Value::Object(keys) = entry {
        layout_of(kind).split(&Field(Vec::new()), keys, &mut fields);
    }
    fields
}

/// Rebuilds an entry from its fields. Skips fields that no longer have a place, such as those of a
/// task's member that was removed.
pub fn join(kind: &str, fields: &Fields) -> Keys {
    layout_of(kind).join(&Field(Vec::new()), fields)
}

/// Whether a user could have written this entry.
pub fn is_writable(kind: &str, fields: &Fields) -> bool {
    let mut keys = join(kind, fields);
    keys.retain(|key, _| !key.starts_with(RECORD_PREFIX));
    let mut entry = Value::Object(keys);
    remove_derived(&mut entry);
    match kind {
        PoolSpec::KIND => PoolSpec::from_value(entry).is_ok(),
        TaskSpec::KIND => TaskSpec::from_value(entry).is_ok(),
        ImageSpec::KIND => ImageSpec::from_value(entry).is_ok(),
        OfferSpec::KIND => OfferSpec::from_value(entry).is_ok(),
        _ => VmSpec::from_value(entry).is_ok(),
    }
}

fn remove_derived(value: &mut Value) {
    match value {
        Value::Object(keys) => {
            keys.remove(DERIVED_KEY);
            keys.values_mut().for_each(remove_derived);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_derived),
        _ => {}
    }
}

/// Clears a replica's `Owner::in_place`, so that its owner checks it again after a merge has left
/// it as neither writer intended.
pub fn mark_as_mixed(fields: &mut Fields) {
    let derived = fields.get_mut(&Field(vec![DERIVED_KEY.into()]));
    if let Some(stamp) = derived.and_then(|derived| derived.pointer_mut("/owner/stamp")) {
        *stamp = 0.into();
    }
}

fn find_layout(all: &[(&str, &'static Layout)], key: &str) -> Option<&'static Layout> {
    all.iter().find(|(name, _)| *name == key).map(|(_, layout)| *layout)
}

impl Layout {
    fn split(&self, at: &Field, mut keys: Keys, fields: &mut Fields) {
        keys.retain(|_, value| !value.is_null());
        if let Some(Group { name, has }) = self.group {
            let names: Vec<_> = keys.keys().filter(|key| has(&keys, key)).cloned().collect();
            let group: Keys = names.iter().filter_map(|key| keys.remove_entry(key)).collect();
            fields.extend((!group.is_empty()).then(|| (at.child(name), group.into())));
        }
        for (key, value) in keys {
            let field = at.child(&key);
            match (value, find_layout(self.tables, &key), find_layout(self.lists, &key)) {
                (Value::Object(keys), Some(layout), _) => layout.split(&field, keys, fields),
                (Value::Array(members), _, Some(layout)) => {
                    // The list's own field holds only the order.
                    let order = members.iter().map(|member| member["name"].clone()).collect();
                    for member in members {
                        let at = field.child(member["name"].as_str().unwrap_or_default());
                        if let Value::Object(keys) = member {
                            layout.split(&at, keys, fields);
                        }
                    }
                    fields.insert(field, order);
                }
                (value, ..) => drop(fields.insert(field, value)),
            }
        }
    }

    fn join(&self, at: &Field, fields: &Fields) -> Keys {
        let mut keys = Keys::new();
        for key in at.children(fields) {
            let field = at.child(key);
            let value = match (find_layout(self.tables, key), find_layout(self.lists, key)) {
                (Some(layout), _) => Some(layout.join(&field, fields).into()),
                (_, Some(layout)) => Some(layout.join_members(&field, fields)),
                _ => fields.get(&field).cloned(),
            };
            keys.extend(value.map(|value| (key.to_owned(), value)));
        }
        if let Some(Group { name, has }) = self.group
            && let Some(Value::Object(group)) = keys.remove(name)
        {
            keys.retain(|key, _| !has(&group, key));
            keys.extend(group);
        }
        keys
    }

    /// Rebuilds a list of members. A member exists while its `name` field does, and only adding or
    /// removing the member writes that field.
    fn join_members(&self, list: &Field, fields: &Fields) -> Value {
        let order = fields.get(list).and_then(Value::as_array);
        let place = |name: &str| order?.iter().position(|listed| listed == name);
        let mut names = list.children(fields);
        names.retain(|name| fields.contains_key(&list.child(name).child("name")));
        names.sort_by_cached_key(|name| place(name).unwrap_or(usize::MAX));
        names.into_iter().map(|name| Value::from(self.join(&list.child(name), fields))).collect()
    }
}

impl Field {
    fn child(&self, key: &str) -> Self {
        Self(self.0.iter().cloned().chain([key.to_owned()]).collect())
    }

    /// Lists the keys in `fields` that are one level below this path, in order.
    fn children<'a>(&self, fields: &'a Fields) -> Vec<&'a str> {
        let below = fields.range(self..).map_while(|(field, _)| field.0.strip_prefix(&*self.0));
        let mut keys: Vec<_> = below.filter_map(|rest| rest.first().map(|key| &**key)).collect();
        keys.dedup();
        keys
    }

    fn is_in_list(&self) -> bool {
        self.0.first().is_some_and(|key| find_layout(TASK.lists, key).is_some())
    }

    /// The member of a task that this field belongs to, or else the field itself.
    pub fn member(&self) -> Self {
        let depth = if self.is_in_list() { 2 } else { usize::MAX };
        Self(self.0.iter().take(depth).cloned().collect())
    }

    /// For a field of a task's member, returns the `name` field that shows that the member exists.
    pub fn presence(&self) -> Option<Self> {
        (self.is_in_list() && self.0.len() > 2).then(|| self.member().child("name"))
    }

    /// Whether this is the `name` field that shows that a task's member exists.
    pub fn is_presence(&self) -> bool {
        self.presence().as_ref() == Some(self)
    }

    /// Whether this field is shoal's own bookkeeping, which no user would miss.
    pub fn is_internal(&self) -> bool {
        let is_own = |key: &String| key.starts_with(RECORD_PREFIX) || key == DERIVED_KEY;
        self.0.first().is_none_or(is_own) || (self.is_in_list() && self.0.len() == 1)
    }

    /// Formats this field's value for a message, if it is a scalar. That never shows a secret,
    /// since `user_data` is excluded and other secrets sit inside tables.
    pub fn quote(&self, value: &Value) -> Option<String> {
        let value = self.0.last().and_then(|key| value.get(key)).unwrap_or(value);
        let is_plain = !value.is_object() && !value.is_array() && self.0 != ["user_data"];
        is_plain.then(|| value.to_string())
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
