//! Puts an agent together and runs it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::BoxFuture;
use shoal_cluster::{Database, StoreError};
use shoal_model::{Digest, Event, MemberId, Name};
use shoal_node::{Config, Halt, Node, NodeError, Tasks, World};
use shoal_runtime::Runtime;
use tokio::net::TcpListener;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::task::JoinSet;

use crate::api::{self, AppState};
use crate::certificate::Certificate;
use crate::config::Settings;
use crate::dir::{DATABASE, Dir, HALTED, JOINING_KEY, KEY, LOCAL_TOKEN, URL, read_secret};
use crate::doctor::Doctor;
use crate::link::{Links, StreamRouter};
use crate::metrics::Metrics;
use crate::pki::{KeySeal, digest_of_key};
use crate::policies::PolicyLoader;
use crate::providers::{CurrentHosts, HostLoader, PluginLoader, Reloader};
use crate::reach::{GuestClient, LocalGuests};
use crate::release::Release;
use crate::server::{self, Server};
use crate::setup::{read_authority, read_key};
use crate::spool::{Spools, retention_loop};
use crate::store::ThreadStore;

const TRIM_GAP: Duration = Duration::from_secs(60);
/// How long a stopping agent waits, so that the replies to its last changes go out.
const LINGER: Duration = Duration::from_millis(100);

struct Tokio;

impl Tasks for Tokio {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

/// Runs until `stop` has ended, and the changes under way have too. It stops no VM.
pub async fn run(dir: &Dir, release: Release, stop: impl Future<Output = ()>) -> Result<()> {
    let path = dir.root().display();
    ensure!(
        dir.is_member() || !dir.was_member(),
        "{path}/{DATABASE} is missing.\n{}",
        dir.how_to_rejoin()
    );
    ensure!(
        dir.is_member(),
        "{path} is not part of a cluster; run `shoal init` or `shoal join` first, with the same --dir"
    );
    let _lock = dir.lock()?;
    dir.check_machine()?;
    let (settings, joined_as) = (Settings::load(dir)?, dir.joined_name()?);
    settings.check_plugins(dir, release.builtins)?;
    ensure!(
        settings.identity.name == joined_as,
        "this agent joined as {joined_as}, and cannot be renamed; put that name back in agent.toml"
    );
    shoal_os::process::raise_open_file_limit();
    let listener = listen(&settings).await?;
    let (authority, key) = (read_authority(dir)?, read_key(dir, KEY)?);
    // A crash at the very end of a join leaves this, and a later join must not take it up.
    if dir.read(JOINING_KEY).ok() == Some(dir.read(KEY)?) {
        std::fs::remove_file(dir.join(JOINING_KEY))?;
    }
    let certificate = Arc::new(Certificate::new(&authority, &key, settings.reachable_as())?);
    let database = match Database::open(&dir.join(DATABASE)) {
        Err(StoreError::Damaged(cause)) => return Err(explain_halt(dir, Halt::Damaged(cause))),
        outcome => outcome.with_context(|| format!("cannot open {path}/{DATABASE}"))?,
    };

    let (runtime, builtins) = (Runtime::new(dir.join("compiled"))?, release.builtins);
    let config = Config {
        member: MemberId::of_key(&digest_of_key(&key)),
        name: settings.identity.name.clone(),
        cluster_id: authority.cluster_id(),
        address: settings.address.clone(),
        version: release.version.into(),
        seed: getrandom::u64().map_err(anyhow::Error::msg)?,
    };
    let local_url = settings.local_url();
    // A full disk must not keep the agent from starting.
    shoal_os::files::write_atomically(&dir.join(URL), local_url.as_bytes()).ok();
    // Guests that release 0.1.0 made have keys from this, and no seed of their own.
    let guest_key_root = Digest::of_parts(&[b"guest keys", authority.key_pem.trim().as_bytes()]);
    let (links, inbound_streams) = Links::new(certificate.clone());
    let links = Arc::new(links);
    let store = Arc::new(ThreadStore::start(database)?);
    let world = World {
        clock: Arc::new(crate::clock::SystemClock::new()),
        network: links.clone(),
        store,
        policies: Arc::new(PolicyLoader { runtime: runtime.clone(), builtins }),
        tasks: Arc::new(Tokio),
        seal: Arc::new(KeySeal(key)),
    };
    let node = Node::open(config, world).await?;
    let _stop_node = StopOnDrop(node.clone());
    links.deliver_to(&node);

    let spools = Arc::new(Spools::new(dir.join("logs")));
    let hosts = Arc::new(CurrentHosts::new(node.clone()));
    let loader = HostLoader {
        dir: dir.clone(),
        plugins: PluginLoader {
            runtime: runtime.clone(),
            builtins,
            cluster_id: authority.cluster_id(),
            node: Arc::downgrade(&node),
        },
        spools: spools.clone(),
        guest_key_root,
    };
    let reloader =
        Arc::new(Reloader::new(node.clone(), hosts.clone(), loader.clone(), settings.identity));
    let router = StreamRouter { node: node.clone(), links: links.clone() };
    let local =
        LocalGuests { agent: joined_as.clone(), hosts: hosts.clone(), spools: spools.clone() };
    let metrics = Arc::new(Metrics::new()?);
    let doctor = Doctor {
        node: node.clone(),
        dir: dir.clone(),
        release,
        certificate: certificate.clone(),
        hosts: hosts.clone(),
        reloader: reloader.clone(),
    };
    let state = AppState {
        node: node.clone(),
        guests: GuestClient { node: node.clone(), router: router.clone(), local: local.clone() },
        authority: Arc::new(authority),
        runtime,
        reloader,
        doctor: Arc::new(doctor),
        metrics: metrics.clone(),
        release,
        sessions: Default::default(),
        simulations: Default::default(),
    };
    let api = api::router(state, Digest::of(read_secret(&dir.join(LOCAL_TOKEN))?));

    // Dropping the set ends these tasks when the agent stops.
    let mut tasks = JoinSet::new();
    tasks.spawn(note_events(node.ledger.subscribe_events(), joined_as.clone(), metrics));
    tasks.spawn(local.serve_peers(router, inbound_streams));
    let start = async {
        hosts.set(loader.load(settings.hosts, settings.hooks).await?);
        node.start(hosts.get().setups.clone()).await.map_err(|error| match error {
            NodeError::Halted(cause) => explain_halt(dir, cause),
            error => error.into(),
        })?;
        std::fs::remove_file(dir.join(HALTED)).ok();
        tasks.spawn(retention_loop(node.clone(), spools, dir.clone()));
        match &settings.address {
            Some(address) => tracing::info!("{joined_as} is ready at https://{address}"),
            None => tracing::info!("{joined_as} is ready at {local_url}, and is outbound only"),
        }
        loop {
            shoal_os::process::trim_heap();
            tokio::time::sleep(TRIM_GAP).await;
        }
    };
    let server = Server { node: node.clone(), certificate, links, api };
    let finish = async {
        stop.await;
        node.finish_changes().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        biased;
        cause = node.halted() => Err(explain_halt(dir, cause)),
        outcome = start => outcome,
        never = server::serve(listener, server) => match never {},
        () = finish => Ok(()),
    }
}

/// Stops the node before its executor goes. A running node starts a task again when it is dropped.
struct StopOnDrop(Arc<Node>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Counts this agent's own events, and logs who changed what, since the cluster keeps only the latest.
async fn note_events(mut events: Receiver<Event>, agent: Name, metrics: Arc<Metrics>) {
    loop {
        let event = match events.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        if event.agent == agent {
            metrics.count_event(&event);
            if let Event { account: Some(account), subject, reason, message, .. } = event {
                let object = format!("{}/{}", subject.kind, subject.name);
                tracing::info!(%account, %object, %reason, "{message}");
            }
        }
    }
}

fn explain_halt(dir: &Dir, cause: Halt) -> anyhow::Error {
    let advice = match cause {
        Halt::Twin(_) => {
            return anyhow!(
                "{cause}; for a new host, join with an empty directory and another name"
            );
        }
        Halt::Replaced => "That one is the member now; go on only if it is gone for good. ",
        _ => "",
    };
    dir.write(HALTED, &format!("{cause}\n")).ok();
    anyhow!("{cause}.\n{advice}{}", dir.how_to_rejoin())
}

async fn listen(settings: &Settings) -> Result<TcpListener> {
    let address = settings.identity.listen;
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "{address} is already in use; stop what listens there, or change `listen` in agent.toml"
        ),
        _ => anyhow!("cannot listen on {address}: {error}; change `listen` in agent.toml"),
    })
}
