//! A guest's output as pages of events. A cursor is a line's number, so it works at any agent.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use shoal_model::Timestamp;
use shoal_model::document::Invalid;

use crate::fields::without_zero_values;

#[derive(Debug)]
pub struct LogPage {
    limit: usize,
    is_descending: bool,
    /// The last line of the page before.
    after: Option<usize>,
}

impl LogPage {
    pub fn read<'a>(query: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Invalid> {
        let limit = query("limit").map_or(Some(usize::MAX), |text| text.parse().ok());
        let limit = limit.filter(|limit| *limit > 0);
        let line = |cursor: &str| {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor.trim_end_matches('=')).ok()?;
            str::from_utf8(&bytes).ok()?.parse().ok()
        };
        let odd_cursor = || Invalid::at(["cursor"], "is not an earlier page's X-Next-Cursor");
        Ok(Self {
            limit: limit.ok_or_else(|| Invalid::at(["limit"], "is a whole number above 0"))?,
            is_descending: match query("order").map(str::to_lowercase).as_deref() {
                None | Some("asc") => false,
                Some("desc") => true,
                Some(_) => return Err(Invalid::at(["order"], "is asc or desc")),
            },
            after: query("cursor").map(|cursor| line(cursor).ok_or_else(odd_cursor)).transpose()?,
        })
    }

    /// Returns the page's events and the next page's cursor. Lines have no times, so each gets
    /// `at`.
    pub fn cut(&self, output: &[u8], at: Timestamp) -> (Vec<Value>, Option<String>) {
        let text = String::from_utf8_lossy(output);
        let mut lines: Vec<_> = text.lines().enumerate().collect();
        if let Some(after) = self.after {
            lines
                .retain(|(line, _)| if self.is_descending { *line < after } else { *line > after });
        }
        if self.is_descending {
            lines.reverse();
        }
        let next = (lines.len() > self.limit)
            .then(|| BASE64_URL_SAFE_NO_PAD.encode(lines[self.limit - 1].0.to_string()));
        let event = |(_, payload): (usize, &str)| {
            without_zero_values(
                json!({ "kind": "log_line", "timestamp": at.0 / 1000, "payload": payload }),
            )
        };
        (lines.into_iter().take(self.limit).map(event).collect(), next)
    }
}
