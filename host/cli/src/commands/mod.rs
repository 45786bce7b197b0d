//! What each command does.

mod account;
mod agent;
mod apply;
mod backup;
mod change;
mod cluster;
mod component;
mod context;
mod convert;
mod delete;
mod dev;
mod doctor;
mod drain;
mod ended;
mod guest;
mod image;
mod logs;
mod offer;
mod plugin;
mod policy;
mod read;
mod service;
mod test;
mod ui;
mod wait;
mod watch;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Cli, ClusterCommand, Command, HostCommand, ImageCommand, Kind, Usage};
use crate::output;
pub(crate) use guest::Exited;

pub(crate) async fn run(Cli { command, global }: Cli) -> Result<()> {
    if command.is_local()
        && (global.url.is_some() || global.context.is_some() || global.ca.is_some())
    {
        let cause =
            "this acts on the machine that it runs on, so it takes no --url, --context or --ca";
        return Err(Usage(cause.into()).into());
    }
    match command {
        Command::Init(identity) => agent::init(&global, identity),
        Command::Invite { uses, ttl } => agent::invite(&global, uses, ttl).await,
        Command::Join { token, replace, identity } => {
            agent::join(&global, token, replace, identity).await
        }
        Command::Agent { attached, log_format } => agent::run(&global, attached, log_format).await,
        Command::Reload { force } => agent::reload(global, force).await,
        Command::Service(command) => service::run(&global, command).await,
        Command::Doctor => doctor::run(global).await,
        Command::Dev(_) if global.dir.is_some() => {
            Err(Usage("dev keeps its agents in a temporary folder, so it takes no --dir".into())
                .into())
        }
        Command::Dev(options) => dev::run(options).await,
        Command::Apply { files, more, dry_run, yes } => {
            apply::apply(&global, &[files, more].concat(), dry_run, yes).await
        }
        Command::Convert { files, remotes, no_tart } => {
            convert::convert(&global, &files, remotes, !no_tart)
        }
        Command::Run(options) => change::run(&global, *options).await,
        Command::Delete(options) => delete::run(&global, &options).await,
        Command::Get { kind, name, limit, ended: true, .. } => {
            ended::list(&global, kind, name, limit).await
        }
        Command::Get { kind, name, watch: true, .. } => watch::watch(&global, kind, name).await,
        Command::Get { kind, name, limit, .. } => read::get(&global, kind, name, limit).await,
        Command::Describe { kind, name } => read::describe(&global, kind, name).await,
        Command::Logs { vm, previous, follow, only } => {
            logs::logs(&global, &vm, previous, follow, only).await
        }
        Command::Exec { vm, tty, command } => guest::exec(&global, &vm, command, tty).await,
        Command::Ssh { vm } => guest::exec(&global, &vm, Vec::new(), false).await,
        Command::PortForward { vm, ports, address } => {
            guest::port_forward(&global, vm, ports, address).await
        }
        Command::ResetHostKey { vm } => guest::reset_host_key(&global, &vm).await,
        Command::Stop { vm } => change::stop_or_start(&global, &vm, "stop").await,
        Command::Start { vm } => change::stop_or_start(&global, &vm, "start").await,
        Command::Wait { kind, name, state, timeout } => {
            wait::wait(&global, kind, &name, &state, timeout).await
        }
        Command::Scale(options) => change::scale(&global, &options).await,
        Command::Ui { port, no_open } => ui::run(&global, port, no_open).await,
        Command::Image(ImageCommand::Prune { hosts, dry_run }) => {
            image::prune(&global, hosts, dry_run).await
        }
        Command::Image(ImageCommand::Pull { image, hosts, provider }) => {
            image::pull(&global, image, hosts, provider).await
        }
        Command::Offer(command) => offer::run(global, command).await,
        Command::Explain { vm } => policy::explain(&global, &vm).await,
        Command::Plugin(command) => plugin::run(&global, command).await,
        Command::Policy(command) => policy::run(&global, command).await,
        Command::Backup { file } => backup::backup(&global, &file).await,
        Command::Restore(options) => backup::restore(&global, options).await,
        Command::Host(HostCommand::Cordon { names }) => {
            drain::cordon_or_uncordon(&global, &names, "cordon").await
        }
        Command::Host(HostCommand::Uncordon { names }) => {
            drain::cordon_or_uncordon(&global, &names, "uncordon").await
        }
        Command::Host(HostCommand::Drain { name, dry_run: true, .. }) => {
            drain::rehearse(&global, &name).await
        }
        Command::Host(HostCommand::Drain { name, timeout, .. }) => {
            drain::drain(&global, &name, timeout).await
        }
        Command::Host(HostCommand::Forget(options)) => cluster::forget(&global, &options).await,
        Command::Cluster(ClusterCommand::Set { settings }) => cluster::set(&global, settings).await,
        Command::Cluster(ClusterCommand::Status) => {
            read::get(&global, Kind::Cluster, None, None).await
        }
        Command::Account(command) => account::run(&global, command).await,
        Command::Context(command) => context::run(&global, command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shoal", &mut script);
            output::write(&script)
        }
        Command::ManPages { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .with_context(|| format!("cannot write to {}", folder.display())),
        Command::Helper { args } if args == [shoal_guest::SCRIPT_TASK] => {
            Err(Exited(shoal_guest::run_script().await).into())
        }
        Command::Helper { args } => shoal_runtime::run_helper(&args).await,
    }
}

/// Reads a file, or standard input for `-`, and returns its display name and bytes. It reads one
/// byte past `max_bytes`, so that the caller can tell when the input is too large.
fn read_input(path: &Path, max_bytes: usize) -> Result<(String, Vec<u8>)> {
    let (limit, mut bytes) = (max_bytes as u64 + 1, Vec::new());
    let (name, read) = match path == Path::new("-") {
        true => ("standard input".into(), io::stdin().take(limit).read_to_end(&mut bytes)),
        false => (
            path.display().to_string(),
            File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)),
        ),
    };
    read.with_context(|| format!("cannot read {name}"))?;
    Ok((name, bytes))
}

/// Starts catching Ctrl-C and SIGTERM. The future resolves when either arrives.
fn catch_interrupt() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
