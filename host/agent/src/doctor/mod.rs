//! Checks a host, through its agent or without one. It mends nothing, and touches no VM.

mod clock;
mod files;
mod keys;
mod macos;
mod peers;
mod policy;
mod providers;
mod scopes;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use shoal_cluster::{Change, Database, Index, StoreError};
use shoal_model::checkup::{Check, Checkup};
use shoal_node::{Contact, Node};
use shoal_os::users::User;

use crate::certificate::Certificate;
use crate::config::Settings;
use crate::dir::{DATABASE, HALTED, KEY};
use crate::providers::{CurrentHosts, Reloader};
use crate::setup::{read_authority, read_key};
use crate::{Dir, Release};
use keys::RESTART;
pub use macos::check_mac_set_up;

const AGENT: &str = "agent";

/// Checks the host of an agent that is running.
pub(crate) struct Doctor {
    pub(crate) node: Arc<Node>,
    pub(crate) dir: Dir,
    pub(crate) release: Release,
    pub(crate) certificate: Arc<Certificate>,
    pub(crate) hosts: Arc<CurrentHosts>,
    pub(crate) reloader: Arc<Reloader>,
}

impl Doctor {
    pub(crate) async fn examine(&self) -> Checkup {
        let (name, version) = (self.node.name(), self.release.version);
        let mut checks = vec![Check::ok(AGENT, format!("{name} is running shoal {version}"))];
        checks.push(match files::check_configuration(&self.dir, self.release) {
            Ok(settings) => self.check_in_force(&settings).await,
            Err(fault) => *fault,
        });
        let (dir, tls) = (self.dir.clone(), self.certificate.current());
        // A sync may take long on the very disk that is in doubt.
        checks.extend(tokio::task::spawn_blocking(move || files::check_free_disk(&dir)).await);
        checks.extend(tokio::task::spawn_blocking(scopes::check).await.ok().flatten());
        checks.extend(keys::check(&self.dir, Some(tls.expires_at)));
        checks.push(policy::check(&self.node).await);
        let (peers, providers) = tokio::join!(
            peers::check(&tls, name, self.node.peers.contacts(), Some(&self.node)),
            providers::check_loaded(&self.node, &self.hosts)
        );
        add_macos_checks(&self.dir, self.release, [checks, peers, providers].concat()).await
    }

    async fn check_in_force(&self, settings: &Settings) -> Check {
        let pending = |what: String, mend| Check::warning(files::CONFIGURATION, what, mend);
        if let Some(key) = self.reloader.key_needing_restart(settings) {
            return pending(format!("`{key}` has changed since the agent started"), RESTART);
        }
        match self.reloader.pending_changes().await {
            Ok(changes) if changes.is_empty() => files::configuration_ok(&self.dir),
            Ok(changes) => {
                let changes = Vec::from_iter(changes.iter().map(ToString::to_string)).join("; ");
                pending(format!("changes are not in force yet ({changes})"), "run `shoal reload`")
            }
            Err(error) => files::configuration_fault(&self.dir, error),
        }
    }
}

/// Checks a directory whose agent cannot be asked. `unreachable_cause` says why, if one is running
/// there.
pub async fn examine(dir: &Dir, release: Release, unreachable_cause: Option<String>) -> Checkup {
    if let Some(obstacle) = find_obstacle(dir) {
        return vec![obstacle].into();
    }
    let is_stopped = unreachable_cause.is_none();
    let settings = files::check_configuration(dir, release);
    let mut checks = vec![match unreachable_cause {
        Some(cause) => Check::fault(
            AGENT,
            format!("it is running, but cannot be asked: {cause}"),
            format!("mend any other fault, and if this one stays, {RESTART}"),
        ),
        None => why_stopped(dir, settings.as_ref().ok()),
    }];
    checks.push(match &settings {
        Ok(_) => files::configuration_ok(dir),
        Err(fault) => (**fault).clone(),
    });
    checks.push(files::check_free_disk(dir));
    checks.extend(keys::check(dir, None));
    // The database and the providers' folders are a running agent's alone.
    if is_stopped {
        checks.extend(check_ledger(dir).await);
        if let Ok(settings) = settings {
            checks.extend(providers::load_and_check(dir, release, settings).await);
        }
    }
    add_macos_checks(dir, release, checks).await
}

async fn add_macos_checks(dir: &Dir, release: Release, mut checks: Vec<Check>) -> Checkup {
    let (dir, earlier) = (dir.clone(), checks.clone());
    let more = tokio::task::spawn_blocking(move || macos::check(&dir, release, &earlier)).await;
    checks.extend(more.unwrap_or_default());
    checks.into()
}

/// Why nothing else can be checked.
fn find_obstacle(dir: &Dir) -> Option<Check> {
    let path = dir.root().display();
    // Whatever another user made in it, its agent could not read.
    if let Some(owner) = User::owning(dir.root()).ok().filter(|owner| *owner != User::current()) {
        let owner = owner.name();
        let mend = format!("run this as {owner}");
        return Some(Check::fault(AGENT, format!("{path} belongs to {owner}"), mend));
    }
    (!dir.is_member() && !dir.was_member()).then(|| {
        let mend =
            "run `shoal init` or `shoal join`, or use sudo or --dir for another user's agent";
        Check::fault(AGENT, format!("{path} is not part of a cluster"), mend)
    })
}

fn why_stopped(dir: &Dir, settings: Option<&Settings>) -> Check {
    if let Ok(cause) = dir.read(HALTED) {
        let message = format!("it stopped by itself: {}", cause.trim());
        return Check::fault(AGENT, message, dir.how_to_rejoin());
    }
    if let Err(error) = dir.check_machine() {
        return Check::fault(AGENT, "it will not start on this machine", error);
    }
    if let Some(address) = settings.map(|settings| settings.identity.listen)
        && let Err(error) = TcpListener::bind(address)
    {
        let mend = match error.kind() {
            io::ErrorKind::AddrInUse => "stop what listens there, or change `listen` in agent.toml",
            _ => "change `listen` in agent.toml",
        };
        let message = format!("it is not running, and cannot listen on {address}: {error}");
        return Check::fault(AGENT, message, mend);
    }
    let mend = "run `shoal service install`, or `shoal agent` to see why it stops";
    Check::fault(AGENT, "it is not running", mend)
}

/// Checks the database, and the peers that it names.
async fn check_ledger(dir: &Dir) -> Vec<Check> {
    let fault = |message: String, mend: String| vec![Check::fault(files::DISK, message, mend)];
    if !dir.is_member() {
        return fault(format!("{DATABASE} is missing"), dir.how_to_rejoin());
    }
    let mut index = Index::default();
    let read =
        Database::inspect(&dir.join(DATABASE), |record| _ = index.apply(&Change::Put(record)));
    if let Err(error) = read {
        let mend = match error {
            StoreError::Damaged(_) => dir.how_to_rejoin(),
            StoreError::TooNew(_) => "install the release that last ran here, or a later".into(),
            _ => format!("see that {} can be read and written", dir.join(DATABASE).display()),
        };
        return fault(error.to_string(), mend);
    }
    let own = || {
        let tls = read_authority(dir)?.configure(&read_key(dir, KEY)?, Vec::new())?;
        anyhow::Ok((tls, dir.joined_name()?))
    };
    // Other checks have said what is wrong with these.
    let Ok((tls, name)) = own() else { return Vec::new() };
    peers::check(&tls, &name, Contact::of_all(&index.fleet), None).await
}
