//! What each command does.

mod agent;
mod change;
mod cluster;
mod dev;
mod policy;
mod read;
mod wait;

use anyhow::Result;
use clap::CommandFactory;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Cli, ClusterCommand, Command, HostCommand, Kind, PolicyCommand, Usage};
use crate::output;

pub(crate) async fn run(Cli { command, global }: Cli) -> Result<()> {
    match command {
        Command::Init(identity) => agent::init(&global, identity),
        Command::Invite { uses, ttl } => agent::invite(&global, uses, ttl).await,
        Command::Join { token, replace, identity } => {
            agent::join(&global, token, replace, identity).await
        }
        Command::Agent { attached } => agent::run(&global, attached).await,
        Command::Dev(_) if global.dir.is_some() => {
            Err(Usage("dev keeps its agents in a temporary folder, so it takes no --dir".into())
                .into())
        }
        Command::Dev(options) => dev::run(options).await,
        Command::Apply { files, dry_run } => change::apply(&global, &files, dry_run).await,
        Command::Run(options) => change::run(&global, *options).await,
        Command::Delete { kind, names, force } => {
            change::delete(&global, kind, &names, force).await
        }
        Command::Get { kind, name } => read::get(&global, kind, name).await,
        Command::Describe { kind, name } => read::describe(&global, kind, name).await,
        Command::Logs { vm, follow } => read::logs(&global, &vm, follow).await,
        Command::Wait { kind, name, state, timeout } => {
            wait::wait(&global, kind, &name, &state, timeout).await
        }
        Command::Policy(PolicyCommand::Set { policy, settings }) => {
            policy::set(&global, &policy, settings).await
        }
        Command::Policy(PolicyCommand::Status) => read::get(&global, Kind::Policy, None).await,
        Command::Host(HostCommand::Forget { name, yes, force }) => {
            cluster::forget(&global, &name, yes, force).await
        }
        Command::Cluster(ClusterCommand::Set { settings }) => cluster::set(&global, settings).await,
        Command::Cluster(ClusterCommand::Status) => read::get(&global, Kind::Cluster, None).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shoal", &mut script);
            output::write(&script)
        }
        Command::Helper { args } => shoal_runtime::run_helper(&args).await,
    }
}

/// Catches Ctrl-C and SIGTERM from now on, and resolves at the first.
fn interruption() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
