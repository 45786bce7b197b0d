//! `init`, `invite`, `join`, `agent` and `reload`.

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use shoal_agent::{Choices, Dir, Enrolment, read_secret};
use shoal_model::api::{Invitation, Reloaded};
use shoal_model::plural;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::catch_interrupt;
use crate::RELEASE;
use crate::api_client::{ApiClient, Reply};
use crate::args::{Format, Global, Identity, LogFormat, Usage};
use crate::output::{self, Progress, note, print, print_json};

impl From<Identity> for Choices {
    fn from(Identity { name, listen, advertise, outbound_only }: Identity) -> Self {
        Self { name, listen, advertise, outbound_only }
    }
}

pub(super) fn init(global: &Global, identity: Identity) -> Result<()> {
    let dir = global.dir()?;
    report(global, &dir, "founded", &shoal_agent::init(&dir, &identity.into(), RELEASE.builtins)?)
}

pub(super) async fn join(
    global: &Global,
    token: Option<String>,
    replace: bool,
    identity: Identity,
) -> Result<()> {
    let token = match (token, &global.token_file) {
        (Some(file), None) if std::path::Path::new(&file).is_file() => {
            return Err(Usage(format!("{file} is a file; give it as --token-file {file}")).into());
        }
        (Some(token), None) => token,
        (None, Some(path)) => read_secret(path)?,
        _ => {
            return Err(Usage(
                "give the invitation from `shoal invite`: either as an argument, or with --token-file".into(),
            )
            .into());
        }
    };
    let (dir, progress) = (global.dir()?, Progress::start("joining"));
    let enrolment =
        shoal_agent::join(&dir, &token, replace, &identity.into(), RELEASE.builtins).await?;
    drop(progress);
    if !enrolment.is_new {
        note("note: if the cluster has been restored since this host joined, give --replace");
    }
    report(global, &dir, "joined", &enrolment)
}

pub(super) fn report(global: &Global, dir: &Dir, verb: &str, enrolment: &Enrolment) -> Result<()> {
    let Enrolment { is_new, name, address, cluster_id, providers, set_aside } = enrolment;
    match (global.output, is_new) {
        (Format::Json, _) => print_json(
            &json!({ "name": name, "address": address, "outbound_only": address.is_none(), "cluster_id": cluster_id, "changed": is_new }),
        )?,
        (_, true) => {
            let how = match address {
                Some(address) => format!("will be reached at {address}"),
                None => "is outbound only: it will dial the members that listen".into(),
            };
            print(format!("{name} {verb} cluster {cluster_id}, and {how}"))?
        }
        (_, false) => print(format!("{name} is already a member of cluster {cluster_id}"))?,
    }
    if let Some(folder) = set_aside {
        note(format!("The earlier database is kept in {}", folder.display()));
    }
    if *is_new {
        let config = dir.config_path();
        match providers.iter().map(|name| &**name).collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => note(format!(
                "No provider was found, so this host will run no VMs. Install one, such as QEMU, and uncomment its table in {}",
                config.display()
            )),
            names => note(format!("Providers: {names}. Settings are in {}", config.display())),
        }
        super::doctor::warn_of_mac(dir);
        let flag = global
            .dir
            .as_ref()
            .map(|path| format!(" --dir {}", path.display()))
            .unwrap_or_default();
        note(format!("Next, run: shoal service install{flag}"));
        note(format!("Or, in the foreground: shoal agent{flag}"));
    }
    Ok(())
}

pub(super) async fn request_invitation(api: &ApiClient, uses: u32, ttl: Duration) -> Result<Reply> {
    api.call(
        Method::POST,
        "invitations",
        Some(&json!({ "uses": uses, "ttl": format!("{}ms", ttl.as_millis()) })),
    )
    .await
}

pub(super) async fn invite(global: &Global, uses: u32, ttl: Duration) -> Result<()> {
    let answer = request_invitation(&ApiClient::connect(global)?, uses, ttl).await?;
    if global.output == Format::Json {
        return print_json(&answer.value);
    }
    let Invitation { token, uses, expires_at } = answer.read()?;
    note(format!(
        "This admits {} until {expires_at}. On each, run: shoal join TOKEN",
        plural(uses, "host")
    ));
    print(token)
}

pub(super) async fn reload(mut global: Global, force: bool) -> Result<()> {
    let target = match global.named_agent()? {
        Some(target) => target,
        None => {
            let dir = global.dir()?;
            let path = dir.root().display();
            ensure!(
                dir.is_member(),
                "there is no agent in {path} that this user can read; give --dir, or name one with --url"
            );
            global.dir = Some(dir.root().into());
            global.target()?
        }
    };
    let (api, progress) = (ApiClient::of(target)?, Progress::start("reloading"));
    let answer = api.call(Method::POST, &format!("reload?force={force}"), None).await?;
    drop(progress);
    let Reloaded { agent, changes } = answer.read()?;
    let lines = changes.iter().map(|change| format!("\n  {change}")).collect::<String>();
    let rest = if changes.is_empty() { ", with no change" } else { &lines };
    output::report(&global, &answer, format!("{agent} reloaded{rest}"))
}

pub(super) async fn run(global: &Global, attached: bool, format: LogFormat) -> Result<()> {
    let level =
        crate::target::env_var("SHOAL_LOG").map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|_| Usage("SHOAL_LOG must be error, warn, info or debug".into()))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_target(false).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("shoal", level))
        .init();
    let detachment = async {
        match attached {
            true => drop(
                tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await,
            ),
            false => std::future::pending().await,
        }
    };
    let (dir, interruption) = (global.dir()?, catch_interrupt()?);
    let stop = async {
        tokio::select! {
            () = interruption => {}
            () = detachment => {}
        }
        tracing::info!("stopping; this host's VMs go on running");
    };
    match shoal_agent::run(&dir, RELEASE, stop).await {
        Err(error) if format != LogFormat::Text => {
            tracing::error!("{error:#}");
            Err(super::Exited(1).into())
        }
        outcome => outcome,
    }
}
