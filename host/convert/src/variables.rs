//! `${NAME}` and `${NAME:=default}`.
//!
//! They are filled in after parsing, so a value stays text and a comment is never read.

use std::collections::BTreeSet;

use serde_json::Value;
use shoal_model::clip;

use crate::location::{Fault, Location};
use crate::object::LAST_APPLIED;

/// Keys whose text is meant for a guest, so a `${HOME}` inside it must not be filled in here.
const GUEST_TEXTS: [&str; 3] = ["userdata", "password", LAST_APPLIED];
/// Keys of lists and tables whose texts are all meant for a guest.
const GUEST_TABLES: [&str; 6] =
    ["preKubeadmCommands", "postKubeadmCommands", "files", "data", "stringData", "startup_script"];
/// Stand-ins for a variable's braces, from Unicode's private use area.
const MASKS: [char; 2] = ['\u{f8f0}', '\u{f8f1}'];
const MAX_NESTING: usize = 8;

/// Hides variables' braces, which YAML would read as syntax in `[${A}]`. Returns `None` if the text
/// has no variables.
pub(crate) fn mask(text: &str) -> Option<String> {
    let (mut masked, mut open, mut last) = (String::new(), 0_usize, ' ');
    for c in text.chars() {
        let (shown, now_open) = match c {
            '{' if last == '$' => (MASKS[0], open + 1),
            '}' if open > 0 => (MASKS[1], open - 1),
            '\n' => (c, 0),
            _ => (c, open),
        };
        masked.push(shown);
        (open, last) = (now_open, c);
    }
    (masked != text).then_some(masked)
}

pub(crate) struct Variables<'a> {
    lookup: &'a dyn Fn(&str) -> Option<String>,
    unset: BTreeSet<String>,
    first_unset: Option<Location>,
    faults: Vec<Fault>,
}

impl<'a> Variables<'a> {
    pub(crate) fn new(lookup: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { lookup, unset: BTreeSet::new(), first_unset: None, faults: Vec::new() }
    }

    pub(crate) fn fill(&mut self, value: &Value, location: &Location) -> Value {
        match value {
            Value::String(text) => self.fill_text(text, location).into(),
            Value::Array(items) => {
                let items = items.iter().enumerate();
                items.map(|(at, item)| self.fill(item, &location.join(at))).collect()
            }
            Value::Object(entries) => {
                let mut filled = serde_json::Map::new();
                for (key, value) in entries {
                    let location = location.join(key);
                    if filled
                        .insert(self.fill_text(key, &location), self.fill(value, &location))
                        .is_some()
                    {
                        let cause = "with its variables filled in, this key is given twice";
                        self.faults.push(location.fault(format!("{cause}; remove one")));
                    }
                }
                filled.into()
            }
            _ => value.clone(),
        }
    }

    /// Returns the faults found. All unset variables are reported in a single fault.
    pub(crate) fn into_faults(self) -> Vec<Fault> {
        let names = Vec::from_iter(self.unset);
        let cause = match &names[..] {
            [name] => format!("the variable {name} is not set; export it"),
            _ => format!("the variables {} are not set; export each", names.join(", ")),
        };
        let advice = "or give it a default, as in ${NAME:=default}";
        let unset = self.first_unset.map(|location| location.fault(format!("{cause}, {advice}")));
        unset.into_iter().chain(self.faults).collect()
    }

    fn fill_text(&mut self, text: &str, location: &Location) -> String {
        let text = text.replace(MASKS[0], "{").replace(MASKS[1], "}");
        let is_one_variable = text
            .strip_prefix("${")
            .and_then(split_at_closing_brace)
            .is_some_and(|(_, rest)| rest.is_empty());
        if !is_one_variable && is_for_guest(&location.path) {
            return text;
        }
        self.expand(&text, location, 0).unwrap_or_else(|written| {
            self.faults.push(location.fault(format!(
                "cannot read {:?}; write ${{NAME}} or ${{NAME:=default}}, or $${{ for a plain ${{",
                clip(format!("${{{written}"), 40)
            )));
            String::new()
        })
    }

    /// Fills in the variables in `text`. If a `${` is malformed, the error is the text after it.
    fn expand<'t>(
        &mut self,
        mut text: &'t str,
        location: &Location,
        depth: usize,
    ) -> Result<String, &'t str> {
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once("${") {
            filled += before;
            if before.ends_with('$') {
                filled.push('{');
                text = after;
                continue;
            }
            let (inner, rest) =
                split_at_closing_brace(after).filter(|_| depth < MAX_NESTING).ok_or(after)?;
            let (name, default) = split_name_and_default(inner).ok_or(after)?;
            match ((self.lookup)(name), default) {
                (Some(value), _) if !value.is_empty() => filled += &value,
                (_, Some(default)) => filled += &self.expand(default, location, depth + 1)?,
                (Some(_), None) => {}
                (None, None) => {
                    self.unset.insert(name.into());
                    self.first_unset.get_or_insert_with(|| location.clone());
                }
            }
            text = rest;
        }
        Ok(filled + text)
    }
}

fn is_for_guest(path: &[String]) -> bool {
    path.split_last().is_some_and(|(key, above)| {
        GUEST_TEXTS.contains(&&**key) || above.iter().any(|key| GUEST_TABLES.contains(&&**key))
    })
}

/// Splits the text after a `${` into what is inside the braces and what follows them.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let (end, _) = text.match_indices(['{', '}']).find(|(_, brace)| {
        open += if *brace == "{" { 1 } else { -1 };
        open == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// Splits the inside of `${...}` into the name and the default, if there is one.
fn split_name_and_default(inner: &str) -> Option<(&str, Option<&str>)> {
    let end = inner.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inner.len());
    let (name, rest) = inner.split_at(end);
    let default = [":=", ":-", "="].iter().find_map(|mark| rest.strip_prefix(mark));
    // Strip a default's quotes: templates add them for tools that fill variables before parsing.
    let bare = default.map(|text| {
        let unquote = |quote: &char| text.strip_prefix(*quote)?.strip_suffix(*quote);
        ['"', '\''].iter().find_map(unquote).unwrap_or(text)
    });
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit());
    (is_name && (rest.is_empty() || default.is_some())).then_some((name, bare))
}
