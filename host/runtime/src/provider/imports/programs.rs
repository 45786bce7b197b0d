//! Short runs of granted programs.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use shoal_os::process::{Signal, signal_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::{Fault, Instance, Services, fault};
use crate::provider::bindings::shoal::plugin::programs::{Command, Exit, Host, Output};
use crate::provider::supervisor::{Ending, Launch};

const OUTPUT_BYTES: u64 = 8 << 20;
/// Variables through which a plugin could make any granted program run code of its own.
const CODE_LOADING: [&str; 9] =
    ["LD_", "DYLD_", "GCONV_PATH", "BASH_", "PYTHON", "PERL", "RUBY", "NODE_", "OPENSSL_"];

impl Services {
    /// Checks a plugin's command against the grants, and adds its environment. Runs nothing.
    pub(in crate::provider) fn launch(&self, command: &Command) -> Result<Launch, Fault> {
        let program = self.config.access.find_program(&command.program)?;
        let is_barred = |name: &str| {
            name.contains('=') || CODE_LOADING.iter().any(|start| name.starts_with(start))
        };
        if let Some((name, _)) = command.env.iter().find(|(name, _)| is_barred(name)) {
            let section = &self.config.access.section;
            return Err(Fault::Denied(format!(
                "a plugin may not set {name}; set it in `env` of {section}"
            )));
        }
        let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".into());
        let home = std::env::home_dir()
            .unwrap_or_else(|| self.files.clone())
            .to_string_lossy()
            .into_owned();
        // Later entries win.
        let mut env = command.env.clone();
        env.extend([("PATH".into(), path), ("HOME".into(), home)]);
        env.extend(self.config.env.clone());
        Ok(Launch { program, args: command.args.clone(), env, folder: self.files.clone() })
    }
}

impl From<Ending> for Exit {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Code(code) => Self::Code(code),
            Ending::Signal(signal) => Self::Signal(signal),
        }
    }
}

impl Host for Instance {
    async fn run(&mut self, command: Command, timeout_ms: u32) -> Result<Output, Fault> {
        let mut process = self.imports.launch(&command)?.command();
        process
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        let unstarted =
            |error| Fault::Unreachable(format!("cannot run {}: {error}", command.program));
        let mut child = ProcessGroupGuard(process.spawn().map_err(unstarted)?);
        let (stdin, stdout, stderr) =
            (child.0.stdin.take(), child.0.stdout.take(), child.0.stderr.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program need not read its input.
                stdin.write_all(&command.stdin).await.ok();
            }
            Ok(())
        };
        let finish = async {
            let ((), stdout, stderr) = tokio::try_join!(feed, drain(stdout), drain(stderr))?;
            Ok(Output { exit: Ending::from(child.0.wait().await?).into(), stdout, stderr })
        };
        let outcome = tokio::time::timeout(Duration::from_millis(timeout_ms.into()), finish).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(io::Error::other(format!("it was killed after {timeout_ms} ms")))
        });
        outcome.map_err(|error| fault(&command.program, &error))
    }
}

/// Kills a program and its children if the call ends first.
struct ProcessGroupGuard(tokio::process::Child);

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        // `id` is `None` once the child is reaped, so this never signals a reused id.
        if let Some(leader) = self.0.id() {
            signal_group(leader, Signal::KILL).ok();
        }
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(OUTPUT_BYTES + 1).read_to_end(&mut bytes).await? as u64 > OUTPUT_BYTES
    {
        return Err(io::Error::other(format!("it printed more than {}MiB", OUTPUT_BYTES >> 20)));
    }
    Ok(bytes)
}
