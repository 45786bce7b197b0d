//! YAML, within limits that real files stay under and that aliases cannot multiply past.

use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Options, UserMessageFormatter};

const MAX_VALUES: usize = 1_000_000;
/// The limit on documents, on anchors and on aliases, each counted separately.
const MAX_EACH: usize = 100_000;
const MAX_DEPTH: usize = 64;

pub(super) fn options() -> Options {
    serde_saphyr::options! {
        // So that `no`, `on` and `007` stay the text that they were meant to be.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        // Otherwise `!include FILE` would silently be read as the text `FILE`.
        reject_unsupported_tags: true,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_documents: MAX_EACH,
            max_anchors: MAX_EACH,
            max_aliases: MAX_EACH,
            max_merge_keys: MAX_EACH,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// Each document, or a fault with its line.
pub(super) fn parse(text: &str) -> Result<Vec<Value>, (Option<usize>, String)> {
    serde_saphyr::from_multiple_with_options(text, options()).map_err(|error| {
        let line = error.location().and_then(|at| at.line().try_into().ok());
        (line, explain(error.without_snippet()))
    })
}

fn explain(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("YAML may be nested {MAX_DEPTH} deep at most")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => format!(
            "with its aliases written out, YAML may have {MAX_VALUES} values and 64MiB of text, \
             and {MAX_EACH} documents, anchors or aliases; split it"
        ),
        Error::UnsupportedTag { tag, .. } => {
            format!("shoal does not know the tag {tag}; write the value itself")
        }
        _ => format!(
            "this is not valid YAML: {}",
            error.render_with_formatter(&UserMessageFormatter)
        ),
    }
}
