//! The `[remotes]` tables, which go in `agent.toml` and not in a manifest.

use serde_json::{Value, json};
use shoal_model::Name;

use crate::draft::Draft;
use crate::location::Result;

/// The user must fill in `capacity`: no source gives a host's size, and a guess would be trusted.
const CAPACITY: &str =
    "# capacity = { cpu = 16, memory = \"64GiB\" }    # needed: what shoal may use of it\n";

#[derive(Debug, Default)]
pub(crate) struct Remotes(Vec<(Name, Draft)>);

impl Remotes {
    /// Adds a remote. Many VMs may name the same host, as long as they describe it alike.
    pub(crate) fn add(&mut self, name: &Name, keys: Draft) -> Result<()> {
        match self.0.iter().find(|(own, _)| own == name) {
            None => self.0.push((name.clone(), keys)),
            Some((_, earlier)) if earlier.to_value() == keys.to_value() => {}
            Some(_) => {
                let cause = format!("an earlier host is named {name} too, and is set up otherwise");
                return Err(keys
                    .location
                    .fault(format!("{cause}; make them alike, or rename one")));
            }
        }
        Ok(())
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| &**name).collect()
    }

    /// Writes each remote as one table with no sub-tables, so the user can add a key at its end.
    pub(crate) fn to_toml(&self) -> String {
        let table = |(name, keys): &(Name, Draft)| {
            let name = name.to_key();
            let lines = keys.parts().iter().map(|(key, value)| {
                format!("{key} = {}\n", toml::Value::try_from(value).expect("a draft has no null"))
            });
            format!("[remotes.{name}]\n{}{CAPACITY}", String::from_iter(lines))
        };
        Vec::from_iter(self.0.iter().map(table)).join("\n")
    }

    pub(crate) fn to_json(&self) -> Value {
        let tables = self.0.iter().map(|(name, keys)| (name.to_string(), keys.to_value()));
        json!({ "remotes": Value::from_iter(tables) })
    }
}
