//! Reads YAML into a tree whose scalars are all text, so that a password of `007` keeps its zeros.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};

/// An error is only a place, since the text around it may be a password.
pub(crate) fn read(text: &str) -> Result<Value, String> {
    let parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let tree = Reader { parser, anchors: BTreeMap::new() }.node();
    tree.map(Option::unwrap_or_default)
        .map_err(|place| format!("line {}, column {}", place.line(), place.col() + 1))
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Value>,
}

impl Reader<'_> {
    /// None at the end of a list, a mapping or the document.
    fn node(&mut self) -> Result<Option<Value>, Marker> {
        let (event, place) = self.parser.next_token().map_err(|error| *error.marker())?;
        let (anchor, value) = match event {
            Event::StreamStart | Event::DocumentStart => return self.node(),
            Event::Alias(anchor) => {
                return self.anchors.get(&anchor).cloned().map(Some).ok_or(place);
            }
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == TScalarStyle::Plain && ["", "~", "null"].contains(&&*text);
                (anchor, if is_null { Value::Null } else { text.into() })
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node().transpose());
                (anchor, Value::Array(items.collect::<Result<_, _>>()?))
            }
            Event::MappingStart(anchor, _) => (anchor, self.mapping()?.into()),
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn mapping(&mut self) -> Result<Map<String, Value>, Marker> {
        let (mut own, mut inherited) = (Map::new(), Vec::new());
        while let Some(key) = self.node()? {
            match (key.as_str().unwrap_or_default(), self.node()?.unwrap_or_default()) {
                ("<<", Value::Array(parents)) => inherited.extend(parents),
                ("<<", parent) => inherited.push(parent),
                (key, value) => drop(own.insert(key.to_owned(), value)),
            }
        }
        for (key, value) in inherited.iter().filter_map(Value::as_object).flatten() {
            own.entry(key).or_insert_with(|| value.clone());
        }
        Ok(own)
    }
}
