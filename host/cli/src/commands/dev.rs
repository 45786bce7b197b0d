//! `dev`: real agents on loopback, in a temporary folder, until interrupted.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Method;
use shoal_agent::{Builtin, Choices, Dir, provider_section};
use shoal_guest::quote;
use shoal_model::api::{Host, Invitation, Vm};
use shoal_model::plugin::Kind;
use shoal_model::plural;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::agent::request_invitation;
use super::catch_interrupt;
use crate::RELEASE;
use crate::api_client::{ApiClient, read};
use crate::args::{Dev, Global, Usage};
use crate::output::{Progress, note, print};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_GAP: Duration = Duration::from_millis(50);
/// Each host's `[capacity]` table. The hosts share one machine, so this capacity is made up, for
/// trying out placement.
const SIZES: &str = "[capacity]\ncpu = 64\nmemory = \"256GiB\"\n";
const SMALL_GUESTS: &str = "[defaults]\ncpu = 1\nmemory = \"512MiB\"\n";

/// One agent of the throwaway cluster, which runs as a child process.
struct Member {
    name: String,
    dir: Dir,
    process: Child,
}

#[derive(Default)]
struct Cluster(Vec<Member>);

pub(super) async fn run(options: Dev) -> Result<()> {
    let folder = tempfile::Builder::new()
        .prefix("shoal-dev-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let (interrupted, mut hung_up, mut cluster) =
        (catch_interrupt()?, signal(SignalKind::hangup())?, Cluster::default());
    let outcome = tokio::select! {
        outcome = cluster.serve(folder.path(), &options) => outcome,
        () = interrupted => Ok(()),
        _ = hung_up.recv() => Ok(()),
    };
    let cleaned = match outcome {
        Ok(()) => timeout(CLEAN_UP_TIMEOUT, cluster.remove_vms())
            .await
            .unwrap_or_else(|_| Err(anyhow!("it took too long"))),
        Err(_) => Ok(()),
    };
    for member in &mut cluster.0 {
        member.process.kill().await.ok();
    }
    cleaned.with_context(|| {
        format!(
            "some VMs may still be running; their agents' files are in {}",
            folder.keep().display()
        )
    })?;
    outcome
}

impl Cluster {
    /// Starts the agents, and prints how to call them. Returns only if the cluster does not start.
    async fn serve(&mut self, folder: &Path, options: &Dev) -> Result<()> {
        let builtin =
            Builtin::find(RELEASE.builtins, Kind::Provider, &options.provider).map_err(Usage)?;
        let images = options
            .image_dir
            .canonicalize()
            .with_context(|| format!("cannot use {}", options.image_dir.display()))?;
        let defaults = if builtin.programs.is_empty() { "" } else { SMALL_GUESTS };
        let tables =
            format!("{SIZES}{defaults}{}", provider_section(builtin, &[&images.to_string_lossy()]));
        let mut ports = (options.port..=u16::MAX)
            .filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
        let progress = Progress::start("starting");
        for number in 1..=options.hosts {
            let (name, port) = (
                format!("dev-{number}"),
                ports.next().context("there is no free port; give a lower --port")?,
            );
            progress.show(&format!("starting {name}"));
            let dir = Dir::new(Some(&folder.join(&name)))?;
            fs::create_dir(dir.root())?;
            fs::write(
                dir.config_path(),
                format!("name = \"{name}\"\nlisten = \"127.0.0.1:{port}\"\n{tables}"),
            )?;
            self.add(name, dir).await?;
        }
        drop(progress);
        let urls = self
            .0
            .iter()
            .map(|member| member.dir.local_url())
            .collect::<Result<Vec<_>>>()?
            .join(",");
        let first = &self.0[0].dir;
        let (ca, token) = (first.ca_path(), shoal_agent::read_secret(&first.token_path())?);
        note(format!(
            "Running {}, with logs in {}. In another terminal:",
            plural(options.hosts, "agent"),
            folder.display()
        ));
        let ca = quote(&ca.to_string_lossy());
        print(format!(
            "export SHOAL_URL={urls}\nexport SHOAL_CA={ca}\nexport SHOAL_TOKEN={token}"
        ))?;
        note("Then try `shoal get hosts`. Ctrl-C removes the cluster and its VMs.");
        std::future::pending().await
    }

    async fn add(&mut self, name: String, dir: Dir) -> Result<()> {
        match self.0.first() {
            None => shoal_agent::init(&dir, &Choices::default(), RELEASE.builtins)?,
            Some(first) => {
                let invitation: Invitation =
                    request_invitation(&connect(&first.dir)?, 1, START_TIMEOUT).await?.read()?;
                shoal_agent::join(
                    &dir,
                    &invitation.token,
                    false,
                    &Choices::default(),
                    RELEASE.builtins,
                )
                .await?
            }
        };
        let mut member = Member { process: spawn(&dir)?, name, dir };
        let host = member.await_up().await;
        self.0.push(member);
        let faulty = host?.status.providers.into_iter().find(|provider| !provider.ready);
        faulty.map_or(Ok(()), |provider| Err(anyhow!(provider.message)))
    }

    /// Deletes every VM. Guests outlive their agents, so each agent must remove its own, and an
    /// agent that was killed is restarted first.
    async fn remove_vms(&mut self) -> Result<()> {
        let _progress = Progress::start("removing VMs");
        for member in &mut self.0 {
            if member.process.try_wait()?.is_some() {
                member.process = spawn(&member.dir)?;
            }
            member.await_up().await?;
        }
        for member in &self.0 {
            let api = connect(&member.dir)?;
            loop {
                // Delete the owners first, or they would make their replicas again.
                for kind in ["tasks", "pools"] {
                    for owner in api.list(kind).await?["items"].as_array().into_iter().flatten() {
                        let path = format!("{kind}/{}", owner["name"].as_str().unwrap_or_default());
                        api.call(Method::DELETE, &path, None).await.ok();
                    }
                }
                let vms: Vec<Vm> = read(&api.list("vms").await?["items"])?;
                let host: Host = api.get(&format!("hosts/{}", member.name)).await?.read()?;
                if vms.is_empty() && host.status.used.cpu == 0 {
                    break;
                }
                for vm in vms.iter().filter(|vm| vm.status.phase != shoal_model::Phase::Deleting) {
                    api.call(Method::DELETE, &format!("vms/{}", vm.spec.name), None).await.ok();
                }
                sleep(POLL_GAP).await;
            }
        }
        Ok(())
    }
}

impl Member {
    async fn await_up(&mut self) -> Result<Host> {
        let (api, began) = (connect(&self.dir)?, tokio::time::Instant::now());
        loop {
            if self.process.try_wait()?.is_some() {
                bail!(
                    "{} did not start: {}",
                    self.name,
                    fs::read_to_string(log_path(&self.dir))?.trim()
                );
            }
            match api.get(&format!("hosts/{}", self.name)).await {
                Ok(answer) => return answer.read(),
                Err(error) => {
                    ensure!(began.elapsed() < START_TIMEOUT, "{} did not start: {error}", self.name)
                }
            }
            sleep(POLL_GAP).await;
        }
    }
}

fn connect(dir: &Dir) -> Result<ApiClient> {
    ApiClient::connect(&Global { dir: Some(dir.root().to_owned()), ..Global::default() })
}

fn log_path(dir: &Dir) -> PathBuf {
    dir.root().with_extension("log")
}

fn spawn(dir: &Dir) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["agent", "--attached", "--dir"]).arg(dir.root());
    let log = File::options().create(true).append(true).open(log_path(dir))?;
    // The agent gets its own process group, so that it survives Ctrl-C and can remove its VMs.
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).process_group(0).spawn()?)
}
