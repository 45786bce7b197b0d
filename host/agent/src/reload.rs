//! Reads `agent.toml` again, and takes all of it or none.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use shoal_model::api::Reloaded;
use shoal_model::document::Invalid;
use shoal_model::provider::ProviderError;
use shoal_model::{clip, plural};
use shoal_node::{NodeError, Provider};

use crate::config::Settings;
use crate::plugins::{Hosts, WasmProvider};
use crate::run::Agent;

impl Agent {
    /// With `force`, a provider need only load: it may be unready, or blind to its VMs.
    pub(crate) async fn reload(&self, force: bool) -> Result<Reloaded, NodeError> {
        let _turn = self.reloading.lock().await;
        let refuse = |cause: String| Invalid::whole(format!("{cause}\nNothing was changed."));
        let new = self.read_hosts().await.map_err(|error| refuse(format!("{error:#}")))?;
        let old = self.hosts.lock().clone();
        let checks = new.providers.iter().map(async |(key, provider)| {
            let fault = check(provider, old.providers.get(key), force).await.err()?;
            Some(format!("[{}]: {fault}", provider.config.access.section))
        });
        let faults: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
        if !faults.is_empty() {
            return Err(refuse(faults.join("\n")).into());
        }
        let changes = changes(&old, &new);
        let news = match changes.is_empty() {
            true => "reloaded agent.toml, with no change".into(),
            false => clip(changes.join("; "), 1024),
        };
        let outcome = self.node.reconfigure(new.setups.clone(), news.clone()).await;
        outcome.map_err(|error| match error {
            NodeError::Conflict(cause) => NodeError::Conflict(refuse(cause).message),
            error => error,
        })?;
        tracing::info!("{news}");
        *self.hosts.lock() = Arc::new(new);
        Ok(Reloaded { agent: self.node.name().clone(), changes })
    }

    async fn read_hosts(&self) -> anyhow::Result<Hosts> {
        let settings = Settings::load(&self.dir)?;
        settings.check_plugins(&self.dir, self.release.builtins)?;
        if let Some(key) = settings.identity.differs_from(&self.identity) {
            anyhow::bail!(
                "`{key}` cannot change while the agent runs; put it back, or restart the agent"
            );
        }
        self.load_hosts(settings.hosts).await
    }
}

/// A provider is held to no more than the one that it replaces, so an old fault blocks nothing.
async fn check(
    new: &WasmProvider,
    old: Option<&Arc<WasmProvider>>,
    force: bool,
) -> Result<(), String> {
    let same = old.filter(|old| (&old.config, old.digest) == (&new.config, new.digest));
    match (new.plugin().await, same) {
        (Err(_), Some(old)) if old.plugin().await.is_err() => return Ok(()),
        (Err(fault), _) => return Err(fault.to_string()),
        (Ok(_), Some(_)) => return Ok(()),
        (Ok(_), None) if force => return Ok(()),
        (Ok(_), None) => {}
    }
    let uids = async |provider: &WasmProvider| {
        let listed = provider.list().await?.into_iter().map(|owned| owned.uid);
        Ok::<BTreeSet<_>, ProviderError>(listed.collect())
    };
    let before = match old {
        None => BTreeSet::new(),
        Some(old) => match (old.describe().await, uids(old).await) {
            (Ok(_), Ok(before)) => before,
            _ => return Ok(()),
        },
    };
    let anyway = "mend that, or reload with --force";
    let listed = async { new.describe().await.and(uids(new).await) }.await;
    let listed = listed.map_err(|fault| format!("it is not ready: {fault}; {anyway}"))?;
    let mut missed: Vec<_> = before.difference(&listed).collect();
    if let Some(old) = old.filter(|_| !missed.is_empty()) {
        // Some may have been deleted between the two lists.
        let after = uids(old).await.unwrap_or_else(|_| before.clone());
        missed.retain(|uid| after.contains(*uid));
    }
    match missed.len() {
        0 => Ok(()),
        count => Err(format!(
            "it does not list {} that the present one has; {anyway}",
            plural(count, "VM")
        )),
    }
}

fn changes(old: &Hosts, new: &Hosts) -> Vec<String> {
    let mut changes = Vec::new();
    let mut note = |subject: String, parts: &[(&str, bool)]| {
        let changed: Vec<_> =
            parts.iter().filter(|(_, differs)| *differs).map(|(part, _)| *part).collect();
        changes.extend((!changed.is_empty()).then(|| format!("{subject}: {}", changed.join(", "))));
    };
    for host in &new.setups {
        let Some(was) = old.setups.iter().find(|was| was.name == host.name) else { continue };
        let parts = [
            ("new capacity", was.capacity != host.capacity),
            ("new settings", was.settings != host.settings),
        ];
        note(format!("host {}", host.name), &parts);
    }
    let keys: BTreeSet<_> = old.providers.keys().chain(new.providers.keys()).collect();
    for key @ (host, name) in keys {
        let subject = format!("provider {name} of {host}");
        let (before, after) = (old.providers.get(key), new.providers.get(key));
        let (Some(before), Some(after)) = (before, after) else {
            note(subject, &[("added", before.is_none()), ("removed", after.is_none())]);
            continue;
        };
        let (was, now) = (&before.config, &after.config);
        let parts = [
            ("new code", (before.digest, &was.plugin) != (after.digest, &now.plugin)),
            ("new settings", (&was.settings, &was.env) != (&now.settings, &now.env)),
            ("new secrets", was.secrets != now.secrets),
            ("new grants", was.access.grants != now.access.grants),
            (
                "new TLS or proxy",
                (&was.access.tls, &was.access.proxy) != (&now.access.tls, &now.access.proxy),
            ),
        ];
        note(subject, &parts);
    }
    changes
}
