//! The `shoal` binary: the agent and the command line.

mod api_client;
mod args;
mod commands;
mod contexts;
mod output;
mod target;

use std::process::ExitCode;

use shoal_agent::{Builtin, Release};
use shoal_model::plugin::Kind;

const RELEASE: Release = Release {
    version: env!("CARGO_PKG_VERSION"),
    commit: env!("SHOAL_COMMIT"),
    builtins: include!(concat!(env!("OUT_DIR"), "/builtins.rs")),
};

fn main() -> ExitCode {
    let cli = args::Cli::read();
    // One thread is cheapest for an agent, which mostly waits. Disk work runs on blocking threads.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(16).build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(commands::run(cli));
        // Do not wait for blocking threads, since one may be stuck reading standard input.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(commands::Exited(code)) = error.downcast_ref() {
                return ExitCode::from(u8::try_from(*code).unwrap_or(u8::MAX));
            }
            format!("{error:#}").lines().for_each(|line| output::note(format!("error: {line}")));
            if error.is::<args::Usage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}
