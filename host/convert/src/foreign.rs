//! Tells another system's file from one of shoal's own.

use std::slice;
use std::sync::Arc;

use serde_json::Value;
use shoal_model::document::{Document, FileError, Invalid, decode};

use crate::sources::{self, SOURCES};
use crate::variables;

/// A parsed input file that has at least one document of another system, such as Orchard.
#[derive(Debug)]
pub struct Foreign(pub(crate) Arc<Document>);

impl Foreign {
    /// Parses another system's file. Fails if the file does not parse, or is not another system's.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let document = Document::parse(file, bytes).or_else(|fault| {
            let masked = decode(bytes).and_then(|text| variables::mask(&text));
            masked.and_then(|text| Document::parse(file, text.as_bytes()).ok()).ok_or(fault)
        })?;
        // Outside JSON, what looks like Orchard's VM is more likely a shoal entry with no heading.
        let is_doubtful = |value| sources::orchard::is_vm(value) && !document.is_json();
        if document.values().iter().any(|value| SOURCES.is_foreign(value) && !is_doubtful(value)) {
            return Ok(Self(Arc::new(document)));
        }
        if matches!(document.values(), [Value::Array(items)] if items.is_empty()) {
            let cause =
                "it is an empty list; check that the command which saved it listed something";
            return Err(document.blame(0, Invalid::whole(cause)));
        }
        let cause = format!(
            "it has none of the kinds that convert, which are {}; \
             give a manifest of shoal's own to `shoal apply` as it is",
            SOURCES.kinds()
        );
        Err(document.blame(0, Invalid::whole(cause)))
    }

    /// Whether the result of converting this file depends on the cluster having a tart host.
    pub fn depends_on_tart(&self) -> bool {
        let values = self.0.values().iter();
        let mut items =
            values.flat_map(|it| it.as_array().map_or(slice::from_ref(it), Vec::as_slice));
        items.any(sources::orchard::is_vm)
    }
}
