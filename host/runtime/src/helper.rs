//! Work that the agent leaves to a child process running the same program.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use tokio::process::Command;

/// The hidden subcommand that the program must pass to [`run_helper`].
pub const HELPER_COMMAND: &str = "helper";

pub(crate) fn command(task: &str, path: &Path) -> io::Result<Command> {
    let mut command = Command::new(shoal_os::process::own_program()?);
    command.arg0("shoal").args([HELPER_COMMAND, task]).arg(path);
    Ok(command)
}

/// The child's side. `args` are those after [`HELPER_COMMAND`].
pub async fn run_helper(args: &[OsString]) -> anyhow::Result<()> {
    match args {
        [task, path] if task == "compile" => crate::compile::compile_stdin_to(path.as_ref()),
        [task, path] if task == "job" => crate::provider::supervise(path.as_ref()).await,
        _ => anyhow::bail!("this command is for the agent's own use"),
    }
}
