//! Finds the line of a key. Only a fault needs it, so the text is parsed again.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;
use toml::de::{DeTable, DeValue};

use super::unique::visit_scalars_as;

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// Finds the line of the key at `path`, or of its nearest parent, in a TOML file.
pub(super) fn in_toml(text: &str, path: &[String]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut offset) = (&root, None);
    for step in path {
        let found = match value {
            DeValue::Table(table) => {
                let entry = table.iter().find(|(key, _)| key.get_ref() == step);
                entry.map(|(key, value)| (key.span(), value))
            }
            DeValue::Array(items) => {
                let item = step.parse().ok().and_then(|index: usize| items.get(index));
                item.map(|item| (item.span(), item))
            }
            _ => None,
        };
        let Some((span, next)) = found else { break };
        (value, offset) = (next.get_ref(), Some(span.start));
    }
    offset.map(|offset| line_at(text, offset))
}

/// Finds the line of the key at `path`, or of its nearest parent, in one YAML document.
pub(super) fn in_yaml(text: &str, document: usize, path: &[String]) -> Option<usize> {
    let documents: Vec<Spanned<Outline>> =
        serde_saphyr::from_multiple_with_options(text, super::yaml::options()).ok()?;
    let root = documents.get(document)?;
    let (mut outline, mut line) = (&root.value, root.referenced.line());
    for step in path {
        let Some((_, at, next)) = outline.0.iter().find(|(key, ..)| key == step) else { break };
        (outline, line) = (next, *at);
    }
    line.try_into().ok()
}

/// Each child's key or position, its line, and its own children.
struct Outline(Vec<(String, u64, Outline)>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    visit_scalars_as!(Self(Vec::new()));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.defined.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.defined.line(), value));
        }
        Ok(self)
    }
}
