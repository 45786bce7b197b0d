//! Reads TOML, YAML and JSON as one kind of value, and says where in the file a key is.

mod invalid;
mod locate;
mod unique;
mod yaml;

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use invalid::{Invalid, typed, typed_entry, typed_output};

pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// A file may have one table or list for this many bytes of its size limit, since a parsed table
/// takes a thousand times the memory of its bracket.
const BYTES_FOR_EACH_TABLE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Toml,
    Yaml,
    Json,
}

/// A fault in a file, printed as `FILE:LINE: KEY: MESSAGE`.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {invalid}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    file: String,
    line: Option<usize>,
    invalid: Invalid,
}

impl FileError {
    pub fn invalid(&self) -> &Invalid {
        &self.invalid
    }
}

/// A file that parsed. YAML may hold several documents; the others hold one.
#[derive(Debug)]
pub struct Document {
    file: String,
    text: String,
    format: Format,
    pub(crate) values: Vec<Value>,
}

/// Decodes text as editors save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed && !text.contains('\0')).then_some(text)
}

/// Reads one JSON value, refusing a key given twice, where serde_json would keep the last.
pub fn parse_json(text: &str) -> Result<Value, serde_json::Error> {
    serde_json::from_str::<unique::Unique>(text)?;
    serde_json::from_str(text)
}

/// Refuses free-form values so deep that a message or a page holding them would not parse.
pub fn check_depth<'a>(
    field: &str,
    values: impl IntoIterator<Item = &'a Value>,
) -> Result<(), Invalid> {
    const MAX_DEPTH: usize = 32;
    fn depth(value: &Value) -> usize {
        let items = value.as_array().into_iter().flatten();
        let entries = value.as_object().into_iter().flat_map(|entries| entries.values());
        1 + items.chain(entries).map(depth).max().unwrap_or(0)
    }
    match values.into_iter().any(|value| depth(value) > MAX_DEPTH) {
        true => Err(Invalid::at([field], format!("may be nested {MAX_DEPTH} deep at most"))),
        false => Ok(()),
    }
}

impl Document {
    /// Parses a file. The format follows `file`'s extension, or else the look of the text.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, FileError> {
        Self::parse_within(file, bytes, MAX_DOCUMENT_BYTES)
    }

    pub fn parse_within(file: &str, bytes: &[u8], max_bytes: usize) -> Result<Self, FileError> {
        let fault = |line, message: String| FileError {
            file: file.to_owned(),
            line,
            invalid: Invalid::whole(message),
        };
        if bytes.len() > max_bytes {
            let limit = max_bytes >> 20;
            return Err(fault(None, format!("it is larger than {limit}MiB; split it")));
        }
        let text = decode(bytes)
            .ok_or_else(|| fault(None, "it is not UTF-8 text; save it as UTF-8".into()))?
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let format = Format::of(file, &text);
        let most = max_bytes / BYTES_FOR_EACH_TABLE;
        if format.count_openings(&text) > most {
            return Err(fault(None, format!("it may have over {most} tables and lists; split it")));
        }
        let values = format
            .parse(&text)
            .map_err(|(line, message)| fault(line, message + &hint_at_paste_damage(&text)))?;
        Ok(Self { file: file.to_owned(), text, format, values })
    }

    pub fn name(&self) -> &str {
        &self.file
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// Reads the first document as `T`.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        typed(self.values.first().cloned().unwrap_or_default())
            .map_err(|fault| self.blame(0, fault))
    }

    /// Adds the file and line to a fault. The line is that of its key, or of the nearest parent.
    pub fn blame(&self, document: usize, invalid: Invalid) -> FileError {
        let line = match self.format {
            Format::Toml => locate::in_toml(&self.text, &invalid.path),
            // JSON is YAML too, and serde_json keeps no positions.
            Format::Yaml | Format::Json => locate::in_yaml(&self.text, document, &invalid.path),
        };
        FileError { file: self.file.clone(), line, invalid }
    }
}

/// Returns a hint if the text shows damage from being pasted through a web page or a chat, which no
/// parser's error would name.
fn hint_at_paste_damage(text: &str) -> String {
    let sign = |(line, number): (&str, usize)| match line {
        _ if number == 1 && line.starts_with("```") => {
            Some(format!("; line {number} is Markdown, so remove it"))
        }
        _ if line.split('#').next()?.contains('\u{a0}') => {
            Some(format!("; line {number} has a no-break space, which may be why"))
        }
        _ => None,
    };
    text.lines().zip(1..).find_map(sign).unwrap_or_default()
}

impl Format {
    fn of(file: &str, text: &str) -> Self {
        match file.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
            Some("toml") => return Self::Toml,
            Some("yaml" | "yml") => return Self::Yaml,
            Some("json") => return Self::Json,
            _ => {}
        }
        let mut lines = text.lines().map(str::trim);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or("");
        let inside = text.trim_start().strip_prefix(['{', '[']).unwrap_or_default().trim_start();
        match first.chars().find(|c| "{[=:".contains(*c)) {
            // An unquoted key means YAML, since JSON quotes its keys.
            Some('{') if inside.starts_with(char::is_alphabetic) => Self::Yaml,
            // A leading comment means YAML, since JSON has no comments.
            Some('{') if text.trim_start().starts_with('#') => Self::Yaml,
            Some('{') => Self::Json,
            Some('[') if inside.starts_with(['{', ']']) => Self::Json,
            Some('[' | '=') => Self::Toml,
            _ => Self::Yaml,
        }
    }

    /// An upper bound on the number of tables and lists. It leaves out those that YAML writes by
    /// indentation, which the YAML parser limits itself.
    fn count_openings(self, text: &str) -> usize {
        let marks: &[u8] = if self == Self::Toml { b"{[." } else { b"{[" };
        text.bytes().filter(|byte| marks.contains(byte)).count()
    }

    fn parse(self, text: &str) -> Result<Vec<Value>, (Option<usize>, String)> {
        match self {
            Self::Toml => match toml::from_str(text) {
                Ok(table) => Ok(vec![from_toml(toml::Value::Table(table))]),
                Err(error) => Err((
                    error.span().map(|span| locate::line_at(text, span.start)),
                    format!("this is not valid TOML: {}", error.message()),
                )),
            },
            Self::Json => parse_json(text)
                .map(|value| vec![value])
                .map_err(|error| (Some(error.line()), format!("this is not valid JSON: {error}"))),
            Self::Yaml => yaml::parse(text),
        }
    }
}

fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::Table(table) => {
            Value::Object(table.into_iter().map(|(key, value)| (key, from_toml(value))).collect())
        }
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        // Keep infinity and NaN as text. JSON would make them null, which means "not given".
        toml::Value::Float(number) if !number.is_finite() => number.to_string().into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
    }
}
