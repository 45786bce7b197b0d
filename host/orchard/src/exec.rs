//! The query and the messages of `exec`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use shoal_model::document::Invalid;
use shoal_model::life::is_variable;

use crate::Fields;

/// Runs the command in the user's own shell, as an SSH server would. The folder and the command are
/// passed as arguments, so neither needs quoting.
const LAUNCHER: &str = r#"cd -- "$1" && exec "${SHELL:-sh}" -c "$2""#;
const MESSAGE_BYTES: usize = 4096;
const DEFAULT_SIZE: (u16, u16) = (80, 24);

#[derive(Debug, PartialEq, Eq)]
pub struct Exec {
    pub args: Vec<String>,
    pub takes_input: bool,
    /// The terminal's columns and rows, if the client asked for one.
    pub terminal: Option<(u16, u16)>,
}

impl Exec {
    pub fn read(query: &[(String, String)]) -> Result<Self, Invalid> {
        let get =
            |key: &str| query.iter().find(|(other, _)| other == key).map(|(_, value)| &**value);
        let given = |key: &str| get(key).filter(|value| !value.is_empty());
        if let Some(key) =
            ["session", "cmux_session_id"].into_iter().find(|key| given(key).is_some())
        {
            return Err(Invalid::at([key], "a command cannot be attached to again; leave it out"));
        }
        let flag = |key: &str| match get(key) {
            None => Ok(None),
            Some("1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(Some(true)),
            Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(Some(false)),
            Some(_) => Err(Invalid::at([key], "is true or false")),
        };
        let number = |key: &str| {
            given(key).map_or(Ok(0), str::parse).map_err(|_| Invalid::at([key], "is 0 to 65535"))
        };
        let (interactive, stdin, tty) = (flag("interactive")?, flag("stdin")?, flag("tty")?);
        if interactive.zip(stdin).is_some_and(|(one, other)| one != other) {
            return Err(Invalid::at(["stdin"], "is another name for `interactive`; give one"));
        }
        let size = match (number("cols")?, number("rows")?) {
            (0, 0) => DEFAULT_SIZE,
            (0, _) | (_, 0) => return Err(Invalid::whole("give `rows` and `cols` together")),
            size => size,
        };
        let command = given("command").ok_or_else(|| Invalid::at(["command"], "is empty"))?;
        let mut args = vec!["env".to_owned()];
        for (key, value) in query {
            match key.strip_prefix("env[").and_then(|key| key.strip_suffix(']')) {
                Some(name) if is_variable(name, value) => args.push(format!("{name}={value}")),
                Some(_) => return Err(Invalid::at([&**key], "is not a shell's variable")),
                None => {}
            }
        }
        let folder = given("workdir").unwrap_or(".");
        if folder.contains('\0') || command.contains('\0') {
            return Err(Invalid::whole("`command` and `workdir` cannot hold a NUL"));
        }
        args.extend(["sh", "-c", LAUNCHER, "sh", folder, command].map(String::from));
        let terminal = (tty == Some(true)).then_some(size);
        Ok(Self {
            args,
            takes_input: terminal.is_some() || interactive.or(stdin) == Some(true),
            terminal,
        })
    }
}

/// A message from the client.
#[derive(Debug, PartialEq, Eq)]
pub enum Input {
    /// Bytes for standard input. An empty message ends the input.
    Stdin(Vec<u8>),
    Resize {
        columns: u16,
        rows: u16,
    },
}

impl Input {
    pub fn read(text: &str) -> Result<Self, Invalid> {
        let value = serde_json::from_str(text).map_err(|error| Invalid::whole(error.to_string()));
        let mut fields = Fields::of(value?)?;
        match &*fields.take::<String>("type")? {
            "stdin" => {
                let data = BASE64_STANDARD.decode(fields.take::<String>("data")?);
                data.map(Self::Stdin).map_err(|_| Invalid::at(["data"], "is not base64"))
            }
            "resize" => {
                let mut size = Fields::of(fields.take("terminal")?)?;
                Ok(Self::Resize { columns: size.take("cols")?, rows: size.take("rows")? })
            }
            _ => Err(Invalid::at(["type"], "is stdin or resize")),
        }
    }
}

/// What the client is told.
#[derive(Clone, Copy, Debug)]
pub enum Output<'a> {
    Stdout(&'a [u8]),
    Stderr(&'a [u8]),
    Exit(i32),
    Error(&'a str),
}

impl Output<'_> {
    pub fn messages(self) -> Vec<Value> {
        let pieces = |kind, data: &[u8]| {
            let piece = |data| json!({ "type": kind, "data": BASE64_STANDARD.encode(data) });
            data.chunks(MESSAGE_BYTES).map(piece).collect()
        };
        match self {
            Self::Stdout(data) => pieces("stdout", data),
            Self::Stderr(data) => pieces("stderr", data),
            Self::Exit(code) => vec![json!({ "type": "exit", "exit": { "code": code } })],
            Self::Error(cause) => vec![json!({ "type": "error", "error": cause })],
        }
    }
}
