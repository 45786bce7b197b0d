//! Reads `agent.toml` again, and takes all of it or none.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use shoal_model::api::{Change, Reloaded};
use shoal_model::document::Invalid;
use shoal_model::provider::ProviderError;
use shoal_model::{Name, clip, plural};
use shoal_node::{Actor, Node, NodeError, Provider};
use shoal_runtime::Tls;
use tokio::sync::Mutex;

use super::adapter::WasmProvider;
use super::hosts::{CurrentHosts, HostLoader, Hosts};
use crate::config::{Identity, Settings, hook_fault};

pub(crate) struct Reloader {
    node: Arc<Node>,
    hosts: Arc<CurrentHosts>,
    loader: HostLoader,
    /// As it was when the agent started.
    identity: Identity,
    /// Held during a reload, so that two reloads never interleave.
    reloading: Mutex<()>,
}

impl Reloader {
    pub(crate) fn new(
        node: Arc<Node>,
        hosts: Arc<CurrentHosts>,
        loader: HostLoader,
        identity: Identity,
    ) -> Self {
        Self { node, hosts, loader, identity, reloading: Mutex::default() }
    }

    /// The first key of `settings` that has changed, and that only a restart can put in force.
    pub(crate) fn key_needing_restart(&self, settings: &Settings) -> Option<&'static str> {
        settings.identity.first_differing_key(&self.identity)
    }

    /// Reads `agent.toml` again, and puts it in force. With `force`, a provider need only load: it
    /// may be unready, or blind to its VMs. And a hook need not be able to run.
    pub(crate) async fn reload(&self, actor: Actor, force: bool) -> Result<Reloaded, NodeError> {
        let _turn = self.reloading.lock().await;
        let refuse = |cause: String| Invalid::whole(format!("{cause}\nNothing was changed."));
        let new = self.read_hosts().await.map_err(|error| refuse(format!("{error:#}")))?;
        let old = self.hosts.get();
        let checks = new.providers.iter().map(async |(key, provider)| {
            let fault =
                self.check(provider, old.providers.get(key).map(Arc::as_ref), force).await.err()?;
            Some(format!("{}: {fault}", provider.plugin.config.access.section))
        });
        let mut faults: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
        let hooks = new.hooks.iter().filter(|(name, argv)| old.hooks.get(*name) != Some(argv));
        let broken = hooks.filter(|_| !force).filter_map(hook_fault);
        faults.extend(broken.map(|fault| format!("{fault}\nMend that, or reload with --force.")));
        if !faults.is_empty() {
            return Err(refuse(faults.join("\n")).into());
        }
        let changes = diff_hosts(&old, &new);
        let news = match changes.is_empty() {
            true => "reloaded agent.toml, with no change".into(),
            false => clip(Vec::from_iter(changes.iter().map(Change::to_string)).join("; "), 1024),
        };
        let outcome =
            self.node.controllers.hosts.reconfigure(actor, new.setups.clone(), news.clone()).await;
        outcome.map_err(|error| match error {
            NodeError::Conflict(cause) => NodeError::Conflict(refuse(cause).message),
            error => error,
        })?;
        tracing::info!("{news}");
        self.hosts.set(new);
        Ok(Reloaded { agent: self.node.name().clone(), changes })
    }

    /// What a reload would change.
    pub(crate) async fn pending_changes(&self) -> anyhow::Result<Vec<Change>> {
        let new = self.read_hosts().await?;
        Ok(diff_hosts(&self.hosts.get(), &new))
    }

    async fn read_hosts(&self) -> anyhow::Result<Hosts> {
        let settings = Settings::load(&self.loader.dir)?;
        settings.check_plugins(&self.loader.dir, self.loader.plugins.builtins)?;
        if let Some(key) = self.key_needing_restart(&settings) {
            anyhow::bail!(
                "`{key}` cannot change while the agent runs; put it back, or restart the agent"
            );
        }
        self.loader.load(settings.hosts, settings.hooks).await
    }

    async fn check(
        &self,
        new: &WasmProvider,
        old: Option<&WasmProvider>,
        force: bool,
    ) -> Result<(), String> {
        let same = old.filter(|old| {
            (&old.plugin.config, old.plugin.digest) == (&new.plugin.config, new.plugin.digest)
        });
        match (new.plugin.get().await, same) {
            // A fault that is there already stands in the way of no other change.
            (Err(_), Some(old)) if old.plugin.get().await.is_err() => return Ok(()),
            (Err(fault), _) => return Err(fault.to_string()),
            _ if force => return Ok(()),
            // Its certificate files may have changed on disk, so it is checked again.
            (_, Some(old))
                if new.plugin.config.access.tls != Tls::default()
                    && old.describe().await.is_ok() => {}
            (_, Some(_)) => return Ok(()),
            (_, None) => {}
        }
        let before = self.vms_of(old).await;
        let listed = async { new.describe().await.and(list_vm_uids(new).await) }.await;
        let listed = listed.map_err(|fault| {
            format!("it is not ready: {fault}\nMend that, or reload with --force.")
        })?;
        let mut missed: Vec<_> = before.difference(&listed).collect();
        if !missed.is_empty() {
            // Some may have been deleted between the two lists.
            let after = self.vms_of(old).await;
            missed.retain(|uid| after.contains(*uid));
        }
        match missed.len() {
            0 => Ok(()),
            count => Err(format!(
                "it does not list {} that the present one has; with --force they are unknown until it does",
                plural(count, "VM")
            )),
        }
    }

    /// The VMs that a provider lists, or those that the ledger gives it if it cannot list them.
    async fn vms_of(&self, provider: Option<&WasmProvider>) -> BTreeSet<String> {
        let Some(provider) = provider else { return BTreeSet::new() };
        list_vm_uids(provider).await.unwrap_or_else(|_| {
            let running = self
                .node
                .controllers
                .hosts
                .vms
                .running(&provider.plugin.config.host, &provider.plugin.config.name);
            running.iter().map(ToString::to_string).collect()
        })
    }
}

async fn list_vm_uids(provider: &WasmProvider) -> Result<BTreeSet<String>, ProviderError> {
    Ok(provider.list().await?.into_iter().map(|owned| owned.uid).collect())
}

fn diff_hosts(old: &Hosts, new: &Hosts) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut note = |host: &Name, provider: Option<&Name>, parts: &[(&str, bool)]| {
        let what = parts.iter().filter(|(_, differs)| *differs).map(|(part, _)| part.to_string());
        changes.push(Change {
            host: host.clone(),
            provider: provider.cloned(),
            what: what.collect(),
        });
    };
    for host in &new.setups {
        let Some(was) = old.setups.iter().find(|was| was.name == host.name) else { continue };
        let parts = [
            ("capacity", was.capacity != host.capacity),
            ("settings", was.settings != host.settings),
            ("hooks", !host.remote && old.hooks != new.hooks),
        ];
        note(&host.name, None, &parts);
    }
    let keys: BTreeSet<_> = old.providers.keys().chain(new.providers.keys()).collect();
    for key @ (host, name) in keys {
        let (before, after) = (old.providers.get(key), new.providers.get(key));
        let (Some(before), Some(after)) = (before, after) else {
            note(host, Some(name), &[("added", before.is_none()), ("removed", after.is_none())]);
            continue;
        };
        let (was, now) = (&before.plugin.config, &after.plugin.config);
        let parts = [
            ("code", before.plugin.digest != after.plugin.digest),
            ("plugin-name", was.plugin != now.plugin),
            ("settings", was.settings != now.settings),
            ("env", was.env != now.env),
            ("secrets", was.secrets != now.secrets),
            ("grants", was.access.grants != now.access.grants),
            ("tls", was.access.tls != now.access.tls),
            ("proxy", was.access.proxy != now.access.proxy),
        ];
        note(host, Some(name), &parts);
    }
    changes.retain(|change| !change.what.is_empty());
    changes
}
