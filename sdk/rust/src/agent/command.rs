//! Programs named in `allow.programs`.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Fault;
use crate::{imports, parse};

/// A granted program to run, with no shell, in the provider's folder.
///
/// ```
/// # use shoal_sdk::agent::Command;
/// # let agent = shoal_sdk::testing::Agent::new();
/// # agent.program(["tart", "ip"], "192.0.2.7\n");
/// let ip = Command::new("tart").args(["ip", "db"]).text()?;
/// # assert_eq!(ip, "192.0.2.7");
/// # Ok::<(), shoal_sdk::agent::Fault>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Command {
    /// A granted program's path, or just its file name.
    pub program: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables beyond `PATH`, `HOME` and the provider's `env`, which they cannot replace.
    pub env: Vec<(String, String)>,
    /// All of its standard input.
    pub stdin: Vec<u8>,
    /// When it is killed. A [`Job`](super::Job) has no such limit.
    pub timeout: Duration,
}

impl Command {
    /// A program with no arguments, no input and a timeout of 30 seconds.
    pub fn new(program: impl Into<String>) -> Self {
        let (program, timeout) = (program.into(), Duration::from_secs(30));
        Self { program, args: Vec::new(), env: Vec::new(), stdin: Vec::new(), timeout }
    }

    /// Adds an argument. Other users of the machine can read it, so pass no secret here.
    pub fn arg(self, arg: impl Into<String>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable. Those that load code, such as `LD_PRELOAD`, are denied.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives it standard input.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    /// Kills it after this long. The deadline of the provider's call applies too.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Runs it to its end, whatever its exit code.
    pub fn output(&self) -> Result<Output, Fault> {
        imports::run(self)
    }

    /// Runs it, and returns its standard output without surrounding white space. Any exit but
    /// code 0 is [`Fault::Unsuccessful`], which quotes its standard error.
    pub fn text(&self) -> Result<String, Fault> {
        Ok(parse::text(&self.succeed()?))
    }

    /// Like [`text`](Self::text), for a program that prints JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        parse::json("output", &self.succeed()?).map_err(|cause| {
            Fault::Malformed(format!("{} printed something unexpected: {cause}", self.program))
        })
    }

    fn succeed(&self) -> Result<Vec<u8>, Fault> {
        let Output { exit, stdout, stderr } = self.output()?;
        if exit.success() {
            return Ok(stdout);
        }
        let complaint = parse::text(&stderr);
        let colon = if complaint.is_empty() { "" } else { ": " };
        Err(Fault::Unsuccessful(format!("{} {exit}{colon}{complaint}", self.program)))
    }
}

/// Leaves out the input and the variables' values, which may be secret.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program)
            .field("args", &self.args)
            .field("env", &super::names(&self.env))
            .finish_non_exhaustive()
    }
}

/// What a finished program left. More than 8 MiB on either stream is a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

/// How a process ended. It displays as a verb phrase, such as `exited with code 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It returned this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
    /// Nobody saw how, as when the machine restarted.
    Unknown,
}

impl Exit {
    /// Whether it returned 0.
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
            Self::Unknown => f.write_str("ended unseen, as when the machine restarts"),
        }
    }
}
