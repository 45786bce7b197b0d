//! Reads YAML into a tree whose scalars are all text, so that a password of `1.10` keeps its zero.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, Location, NonFiniteFloatPolicy, Spanned};

const MAX_DEPTH: usize = 32;
/// The most values in a file once aliases are expanded. A few aliases can stand for gigabytes.
const MAX_VALUES: usize = 65_536;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// What is wrong, and what to do about it. Neither quotes the file, which holds passwords.
type Mistake = (&'static str, &'static str);

const SYNTAX: Mistake =
    ("is not valid YAML", "indent evenly with spaces, and put a password in quotes");
const REPEATED_KEY: Mistake = ("repeats a key with another value", "keep one of the two");
const SECOND_DOCUMENT: Mistake = ("has a second document", "put all clouds under one `clouds:`");

/// Returns the one document that is not empty. An error is worded to follow the file's name.
pub(crate) fn read(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        null_as_string: true,
        reject_unsupported_tags: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_total_scalar_bytes: MAX_TEXT_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let mut documents: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| describe(explain(&error), error.location()))?;
    documents.retain(|document| !matches!(document.value, Node::Null));
    if let Some(second) = documents.get(1) {
        return Err(describe(SECOND_DOCUMENT, Some(second.referenced)));
    }
    documents.pop().map_or(Ok(Value::Null), |document| to_json(document, text))
}

fn describe((what, advice): Mistake, location: Option<Location>) -> String {
    let place = location.map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    format!("{what}{}; {advice}", place.unwrap_or_default())
}

fn explain(error: &Error) -> Mistake {
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            ("is nested too deeply", "give it a clouds.yaml")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            ("grows too large through its aliases", "use fewer")
        }
        Error::UnsupportedTag { .. } => {
            ("has a YAML tag", "put a value that begins with ! in quotes")
        }
        Error::MergeValueNotMapOrSeqOfMaps { .. } => {
            ("merges what is not a mapping", "write `<<: *NAME`")
        }
        _ => SYNTAX,
    }
}

enum Node {
    Null,
    Text(String),
    /// The parser took it for a number or a boolean, so its spelling is only in the file.
    Literal,
    List(Vec<Spanned<Node>>),
    Mapping(Vec<(Spanned<String>, Spanned<Node>)>),
}

fn to_json(node: Spanned<Node>, file: &str) -> Result<Value, String> {
    match node.value {
        Node::Null => Ok(Value::Null),
        Node::Text(text) => Ok(text.into()),
        Node::Literal => source_text(node.defined, file)
            .map(Value::from)
            .ok_or_else(|| describe(SYNTAX, Some(node.defined))),
        Node::List(items) => items.into_iter().map(|item| to_json(item, file)).collect(),
        Node::Mapping(entries) => {
            let mut mapping = Map::new();
            for (key, value) in entries {
                let value = to_json(value, file)?;
                if *mapping.entry(key.value.trim()).or_insert_with(|| value.clone()) != value {
                    return Err(describe(REPEATED_KEY, Some(key.referenced)));
                }
            }
            Ok(mapping.into())
        }
    }
}

fn source_text(at: Location, file: &str) -> Option<&str> {
    let start = usize::try_from(at.span().byte_offset()?).ok()?;
    let written = file.get(start..start + usize::try_from(at.span().byte_len()?).ok()?)?;
    // A tag such as `!!int` makes a number of text in quotes.
    Some(written.trim_matches(['"', '\'']))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_literals {
    ($($method:ident($kind:ty))*) => {$(
        fn $method<E>(self, _: $kind) -> Result<Node, E> {
            Ok(Node::Literal)
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_literals! {
        visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128)
        visit_f64(f64)
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Node::Mapping)
    }
}
