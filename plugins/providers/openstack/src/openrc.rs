//! Reads the `OS_` variables of an openrc file, without running it.

use serde_json::{Map, Value};

/// A shell may compute these: the dashboard's file asks for the password, and the rest are not used.
const MAY_BE_COMPUTED: [&str; 4] = ["OS_PASSWORD", "OS_CACERT", "OS_CERT", "OS_KEY"];

/// The variables under the keys that a `clouds.yaml` has for them. The error quotes no value.
pub(crate) fn read(text: &str) -> Result<Value, String> {
    let key = |name: &str| name.strip_prefix("OS_").map(str::to_lowercase);
    let mut keys = Map::new();
    for (index, line) in text.lines().map(str::trim).enumerate() {
        if let Some(names) = line.strip_prefix("unset ") {
            names.split_whitespace().filter_map(key).for_each(|key| drop(keys.remove(&key)));
        }
        let assignment = line.strip_prefix("export").unwrap_or(line).trim_start().split_once('=');
        let Some((name, rest)) = assignment.filter(|(name, _)| name.starts_with("OS_")) else {
            continue;
        };
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match (key(name).filter(|_| is_name), word(rest)) {
            (Some(key), Some(value)) => drop(keys.insert(key, value.into())),
            (Some(key), None) if MAY_BE_COMPUTED.contains(&name) => drop(keys.remove(&key)),
            _ => {
                let line = index + 1;
                return Err(format!("needs a shell to read line {line}; write it as NAME='value'"));
            }
        }
    }
    Ok(keys.into())
}

/// The one word that is left of a line, if a shell would expand nothing in it. Libraries that split
/// words do not tell a `$` that was quoted from one that was not.
fn word(rest: &str) -> Option<String> {
    let (mut word, mut quote, mut chars) = (String::new(), None, rest.chars());
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if open == c => quote = None,
            (Some('\''), _) => word.push(c),
            (_, '$' | '`') => return None,
            (_, '\\') => {
                let next = chars.next()?;
                word.extend((quote.is_some() && !"$`\"\\".contains(next)).then_some(c));
                word.push(next);
            }
            (None, '\'' | '"') => quote = Some(c),
            (None, ' ' | '\t' | ';') => {
                let after = chars.as_str().trim_start();
                return (after.is_empty() || after.starts_with('#')).then_some(word);
            }
            _ => word.push(c),
        }
    }
    quote.is_none().then_some(word)
}
