//! Work that the agent leaves to a child process running the same program.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use tokio::process::Command;

use crate::provider::host_shutdown;

/// The hidden subcommand that the program must pass to [`run_helper`].
pub const HELPER_COMMAND: &str = "helper";
/// The tasks that shut guests down with their host. Installed service files name them, so they
/// never change.
pub const AFTER_AGENT_TASK: &str = "after-agent";
pub const AWAIT_SHUTDOWN_TASK: &str = "await-shutdown";

/// Builds the command that runs a helper task in a child process.
pub(crate) fn command(task: &str, path: &Path) -> io::Result<Command> {
    let mut command = Command::new(shoal_os::process::own_program()?);
    command.arg0("shoal").args([HELPER_COMMAND, task]).arg(path);
    Ok(command)
}

/// Runs a helper task in the child process. `args` are those after [`HELPER_COMMAND`].
pub async fn run_helper(args: &[OsString]) -> anyhow::Result<()> {
    match args {
        [task, path] if task == "compile" => crate::compile::compile_stdin_to(path.as_ref()),
        [task, path] if task == "job" => crate::provider::supervise(path.as_ref()).await,
        [task, dir] if task == AFTER_AGENT_TASK => {
            host_shutdown::after_agent(dir.as_ref()).await;
            Ok(())
        }
        [task, dir, job_file] if task == AWAIT_SHUTDOWN_TASK => {
            Ok(host_shutdown::await_shutdown(dir.as_ref(), job_file.as_ref()).await?)
        }
        _ => anyhow::bail!("this command is for the agent's own use"),
    }
}
