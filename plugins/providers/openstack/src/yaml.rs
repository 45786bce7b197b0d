//! Reads YAML into a tree whose scalars are all text, so that a password of `007` keeps its zeros.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::{Marker, TScalarStyle};

const MAX_DEPTH: usize = 32;
/// What anchors and aliases may copy in all. A few lines of them can stand for gigabytes.
const MAX_COPIED_BYTES: usize = 4 << 20;
const BYTES_PER_NODE: usize = 64;
const NULLS: [&str; 5] = ["", "~", "null", "Null", "NULL"];

/// An error follows the file's name. It quotes nothing, since any of the text may be a password.
pub(crate) fn read(text: &str) -> Result<Value, String> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, anchors: BTreeMap::new(), copied_bytes: 0 };
    reader.document().map_err(|(mistake, place)| {
        let (what, advice) = mistake.words();
        format!("{what} at line {}, column {}; {advice}", place.line(), place.col() + 1)
    })
}

enum Mistake {
    Syntax,
    Tag,
    Merge,
    RepeatedKey,
    SecondDocument,
    TooDeep,
    TooLarge,
}

impl Mistake {
    fn words(&self) -> (&str, &str) {
        match self {
            Self::Syntax => {
                ("is not valid YAML", "indent evenly with spaces, and put a password in quotes")
            }
            Self::Tag => ("has a YAML tag", "put a value that begins with ! in quotes"),
            Self::Merge => ("merges what is not a mapping", "write `<<: *NAME`"),
            Self::RepeatedKey => ("repeats a key with another value", "keep one of the two"),
            Self::SecondDocument => ("has a second document", "put all clouds under one `clouds:`"),
            Self::TooDeep => ("is nested too deeply", "give it a clouds.yaml"),
            Self::TooLarge => ("grows too large through its aliases", "use fewer"),
        }
    }
}

type Outcome<T> = Result<T, (Mistake, Marker)>;

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Value>,
    copied_bytes: usize,
}

impl Reader<'_> {
    fn event(&mut self) -> Outcome<(Event, Marker)> {
        self.parser.next_token().map_err(|error| (Mistake::Syntax, *error.marker()))
    }

    /// The one that is not empty.
    fn document(&mut self) -> Outcome<Value> {
        let mut found = Value::Null;
        loop {
            match self.event()? {
                (Event::StreamEnd, _) => return Ok(found),
                (Event::DocumentStart, place) => match self.node(0)? {
                    None | Some((Value::Null, _)) => {}
                    Some((tree, _)) if found.is_null() => found = tree,
                    Some(_) => return Err((Mistake::SecondDocument, place)),
                },
                _ => {}
            }
        }
    }

    /// None at the end of a list or a mapping.
    fn node(&mut self, depth: usize) -> Outcome<Option<(Value, Marker)>> {
        let (event, place) = self.event()?;
        let here = |mistake| (mistake, place);
        let (anchor, value) = match event {
            _ if depth > MAX_DEPTH => return Err(here(Mistake::TooDeep)),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).ok_or(here(Mistake::Syntax))?;
                charge(value, depth, &mut self.copied_bytes).map_err(here)?;
                (0, value.clone())
            }
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, scalar(text, style, tag).map_err(here)?)
            }
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (anchor, items.map(|item| Ok(item?.0)).collect::<Outcome<_>>()?)
            }
            Event::MappingStart(anchor, _) => (anchor, self.mapping(depth + 1)?.into()),
            _ => return Ok(None),
        };
        if anchor != 0 {
            charge(&value, depth, &mut self.copied_bytes).map_err(here)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some((value, place)))
    }

    fn mapping(&mut self, depth: usize) -> Outcome<Map<String, Value>> {
        let (mut own, mut inherited) = (Map::new(), Vec::new());
        while let Some((key, place)) = self.node(depth)? {
            let value = self.node(depth)?.map(|(value, _)| value).unwrap_or_default();
            match (key.as_str().unwrap_or_default().trim(), value) {
                ("<<", Value::Object(parent)) => inherited.push(parent.into()),
                ("<<", Value::Array(parents)) if parents.iter().all(Value::is_object) => {
                    inherited.extend(parents);
                }
                ("<<", _) => return Err((Mistake::Merge, place)),
                (key, value) if own.get(key).is_some_and(|first| *first != value) => {
                    return Err((Mistake::RepeatedKey, place));
                }
                (key, value) => drop(own.insert(key.to_owned(), value)),
            }
        }
        for (key, value) in inherited.iter().filter_map(Value::as_object).flatten() {
            own.entry(key).or_insert_with(|| value.clone());
        }
        Ok(own)
    }
}

fn scalar(text: String, style: TScalarStyle, tag: Option<Tag>) -> Result<Value, Mistake> {
    match tag.as_ref().map(|tag| (&*tag.handle, &*tag.suffix)) {
        None if style == TScalarStyle::Plain && NULLS.contains(&&*text) => Ok(Value::Null),
        Some(("tag:yaml.org,2002:", "null")) => Ok(Value::Null),
        None | Some(("tag:yaml.org,2002:", "str" | "int" | "float" | "bool")) => Ok(text.into()),
        Some(_) => Err(Mistake::Tag),
    }
}

/// Counts a copy of `value` before it is made.
fn charge(value: &Value, depth: usize, copied_bytes: &mut usize) -> Result<(), Mistake> {
    *copied_bytes += BYTES_PER_NODE + value.as_str().map_or(0, str::len);
    match value {
        _ if *copied_bytes > MAX_COPIED_BYTES => Err(Mistake::TooLarge),
        _ if depth > MAX_DEPTH => Err(Mistake::TooDeep),
        Value::Array(all) => all.iter().try_for_each(|one| charge(one, depth + 1, copied_bytes)),
        Value::Object(all) => all.iter().try_for_each(|(key, one)| {
            *copied_bytes += key.len();
            charge(one, depth + 1, copied_bytes)
        }),
        _ => Ok(()),
    }
}
