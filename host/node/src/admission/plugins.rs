//! Plugins that are pushed to the cluster under a name. Pushing one runs it nowhere.

use std::sync::Arc;

use shoal_cluster::kinds::Pushed;
use shoal_cluster::{AttemptState, Body, CreateKey, Marks, Record, Write};
use shoal_model::api::Page;
use shoal_model::plugin::{Plugin, PluginStatus, Shape};
use shoal_model::{Digest, Name, Subject, Uid};

use super::edit::{Editor, IfMatch};
use super::gate::Gate;
use super::{Outcome, Stored};
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::plugins::CodeStore;
use crate::replication::{NameRegistry, Replicator};
use crate::rpc::{Peers, Request};
use crate::runtime::Runtime;
use crate::services::Services;

/// The most plugins that may be pushed. Every agent keeps the code of each plugin, so their number
/// is bounded.
const MAX_PLUGINS: usize = 256;

/// A component that has been inspected, to store under a name.
pub struct Push {
    pub name: Name,
    pub shape: Shape,
    pub code: Vec<u8>,
    /// Whether the code may take the place of other code with this name.
    pub replaces: bool,
    /// The digest of the idempotency key. A repeat with the same value finds the first try's
    /// plugin.
    pub request: Option<Digest>,
    pub if_match: Option<IfMatch>,
}

pub struct PushedPlugins {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    names: Arc<NameRegistry>,
    code: Arc<CodeStore>,
    gate: Arc<Gate>,
    editor: Arc<Editor>,
    /// Held while a plugin is numbered, so that two concurrent pushes never get the same
    /// generation.
    numbering: tokio::sync::Mutex<()>,
}

fn render((uid, pushed): (Uid, &Pushed)) -> Plugin {
    let Pushed { name, shape, generation, account, created_at, at, .. } = pushed.clone();
    let status = PluginStatus { pushed_at: at, pushed_by: account };
    Plugin { kind: "plugin".into(), name, shape, uid, generation, created_at, status }
}

impl PushedPlugins {
    pub(super) fn new(services: &Services, gate: &Arc<Gate>, editor: &Arc<Editor>) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            names: services.names.clone(),
            code: services.code.clone(),
            gate: gate.clone(),
            editor: editor.clone(),
            numbering: Default::default(),
        })
    }

    /// Finds a pushed plugin. Asks the name's keepers first, so that `policy set` never takes code
    /// that was just replaced.
    pub async fn get(&self, name: &Name) -> Result<Plugin> {
        self.replicator.refresh(Pushed::KIND, name, Vec::new()).await?;
        self.ledger.index().plugins.named(name).map(render).ok_or_else(|| {
            NodeError::NotFound(format!(
                "there is no plugin named {name}; `shoal get plugins` lists them"
            ))
        })
    }

    pub fn list(&self, cursor: Option<Name>, limit: usize) -> Page<Plugin> {
        let mut items: Vec<_> = self.ledger.index().plugins.pushed().map(render).collect();
        items.retain(|plugin| Some(&plugin.name) > cursor.as_ref());
        items.sort_by_key(|plugin| (plugin.name.clone(), plugin.created_at, plugin.uid));
        items.dedup_by_key(|plugin| plugin.name.clone());
        let next = items.get(limit).and(items.get(limit - 1)).map(|last| last.name.to_string());
        items.truncate(limit);
        Page { items, next }
    }

    pub async fn push(
        self: &Arc<Self>,
        actor: Actor,
        push: Push,
    ) -> Result<(Stored<Plugin>, Outcome)> {
        let this = self.clone();
        self.gate.run(async move { this.store(&actor, push).await }).await
    }

    /// Removes the name. Whatever uses the code goes on doing so.
    pub async fn delete(
        self: &Arc<Self>,
        actor: Actor,
        name: Name,
        if_match: Option<IfMatch>,
    ) -> Result<Stored<Plugin>> {
        let this = self.clone();
        let change = async move {
            let value = this.get(&name).await?;
            let write = {
                let plugins = &this.ledger.index().plugins;
                let named = plugins.pushed().filter(|(_, pushed)| pushed.name == name);
                Write::of(named.map(|(uid, _)| Marks::of(uid)))
            };
            this.editor.check_unchanged(Pushed::KIND, &name, value.uid, if_match, &write).await?;
            let event =
                this.rt.event(Subject::plugin(&name), "deleted", format!("{actor} deleted it"));
            let write = write.with_event(event.by(actor.account()));
            Ok(Stored { value, copies: this.replicator.replicate(&name, write).await? })
        };
        self.gate.run(change).await
    }

    async fn store(&self, actor: &Actor, push: Push) -> Result<(Stored<Plugin>, Outcome)> {
        let Push { name, shape, code, replaces, request, if_match } = push;
        let digest = shape.digest;
        self.code.put(digest, code).await?;
        let holders = self.peers.call_everyone(Request::FetchCode { digest }).await.len().max(1);
        let _turn = self.numbering.lock().await;
        self.replicator.refresh(Pushed::KIND, &name, Vec::new()).await?;
        let (earlier, count) = {
            let plugins = &self.ledger.index().plugins;
            (plugins.named(&name).map(|(uid, it)| (uid, it.clone())), plugins.pushed().count())
        };
        let conflict = |message: String| Err(NodeError::Conflict(message));
        if let Some(request) = request.filter(|_| if_match.is_none())
            && let Some(first) =
                self.replicator.find_attempt(&CreateKey::new(Pushed::KIND, &name, request)).await?
        {
            let stored = Record::find::<Pushed>(&self.ledger.bundle(first.uid).await?);
            let Some(pushed) = stored.filter(|_| first.state != AttemptState::Gone) else {
                return conflict(format!(
                    "this request made the plugin {name}, which has since been deleted; to make it again, use another Idempotency-Key"
                ));
            };
            let copies = self.replicator.acknowledge(&name, first.uid).await?.min(holders);
            return Ok((Stored { value: render((first.uid, &pushed)), copies }, Outcome::Created));
        }
        let generation = earlier.as_ref().map(|(_, old)| old.generation);
        IfMatch::check(if_match, Pushed::KIND, &name, generation)?;
        if earlier.is_some() && !replaces {
            return conflict(format!("a plugin named {name} exists; PUT replaces it"));
        } else if earlier.is_none() && count >= MAX_PLUGINS {
            return conflict(format!(
                "the cluster has {MAX_PLUGINS} plugins, which is its limit; remove one with `shoal delete plugin`"
            ));
        }
        let event = self.rt.event(
            Subject::plugin(&name),
            "plugin-pushed",
            format!("{actor} pushed {digest}"),
        );
        let (writer, account, at) = (self.rt.me, actor.account_or_local(), self.rt.now());
        let fresh =
            Pushed { name, shape, generation: 1, writer, account, created_at: at, at, request };
        let (uid, pushed, outcome) = match earlier {
            None => (self.rt.new_uid(), fresh, Outcome::Created),
            Some((uid, old)) if old.shape.digest == digest => (uid, old, Outcome::Unchanged),
            Some((uid, Pushed { generation, created_at, request, .. })) => (
                uid,
                Pushed { generation: generation + 1, created_at, request, ..fresh },
                Outcome::Updated,
            ),
        };
        let (record, name) = (Record::new(uid, &pushed), &pushed.name);
        let copies = match outcome {
            Outcome::Created => match self.names.register(vec![record]).await? {
                Ok(copies) => copies,
                Err(_) => {
                    return conflict(format!("{name} was pushed at the same moment; try again"));
                }
            },
            Outcome::Updated => {
                let write = Write::of([record]);
                self.editor.check_unchanged(Pushed::KIND, name, uid, if_match, &write).await?;
                self.replicator.replicate(name, write).await?
            }
            Outcome::Unchanged => self.replicator.acknowledge(name, uid).await?,
        };
        if outcome != Outcome::Unchanged {
            self.replicator.publish_event(event.by(actor.account())).await;
        }
        Ok((Stored { value: render((uid, &pushed)), copies: copies.min(holders) }, outcome))
    }
}
