//! Users' requests on pools, tasks and images.

use serde_json::{Value, json};
use shoal_model::object::Object;
use shoal_model::pool::{Pool, PoolSpec};
use shoal_model::task::{Task, TaskSpec};
use shoal_model::{Count, Digest};
use shoal_node::{Actor, Declare, Delete, HasStatus, Kind, NodeError, Outcome, Stored};

use crate::cluster::name;
use crate::judge::{ChangeRequest, Receipt, Scope};
use crate::{Sim, trace};

type Reply<T> = Result<T, NodeError>;
type ObjectWithStatus<S> = Object<S, <S as HasStatus>::Status>;

impl Sim {
    pub async fn declare<S: Kind>(
        &self,
        through: &str,
        entry: Value,
    ) -> Reply<Object<S, S::Status>> {
        self.declare_with(through, entry, None).await
    }

    /// Applies an entry. With an idempotency key, the request only creates and never edits.
    pub(crate) async fn declare_with<S: Kind>(
        &self,
        through: &str,
        entry: Value,
        key: Option<Digest>,
    ) -> Reply<Object<S, S::Status>> {
        trace::say("client", format_args!("at {through}: {} {entry}", S::KIND));
        let (uncounted, is_create) = (S::uncounted(&entry), key.is_some());
        let path = |pool| {
            if S::KIND == "task" { format!("pool.{pool}.replicas") } else { "replicas".into() }
        };
        let scope = Scope::AllBut(uncounted.iter().map(path).collect());
        let how = Declare { uncounted, must_be_new: is_create, request: key, ..Declare::default() };
        let spec = S::from_value(entry)?;
        let ask = ChangeRequest {
            kind: S::KIND,
            name: &spec.name(),
            entry: &json!(spec),
            scope,
            is_create,
            key,
        };
        let change = self.judge.begin_change(through, ask);
        self.judge.note_declaring(S::KIND, &spec.name(), json!(spec));
        let declare = async |node: std::sync::Arc<shoal_node::Node>| {
            node.admission.objects.apply(Actor::Agent, spec, how).await
        };
        self.end_declaring(change, self.ask(through, declare).await)
    }

    pub async fn scale(&self, through: &str, pool: &str, replicas: u64) -> Reply<()> {
        trace::say("client", format_args!("at {through}: scale {pool} {replicas}"));
        let (entry, scope) = (&json!({ "replicas": replicas }), Scope::Only("replicas"));
        let ask =
            ChangeRequest { kind: "pool", name: pool, entry, scope, is_create: false, key: None };
        let change = self.judge.begin_change(through, ask);
        let scale = move |pool: &mut PoolSpec| {
            pool.replicas = Count(replicas);
            Ok(())
        };
        let reply = self
            .ask(through, async |node| {
                node.admission
                    .objects
                    .patch(Actor::Agent, name(pool), scale, Declare::default())
                    .await
            })
            .await;
        self.end_declaring(change, reply).map(drop)
    }

    fn end_declaring<S: Kind>(
        &self,
        change: usize,
        reply: Reply<(Stored<ObjectWithStatus<S>>, Outcome)>,
    ) -> Reply<Object<S, S::Status>> {
        let receipt = reply.as_ref().map(|(Stored { value, copies }, _)| {
            let status = json!(value.status);
            let losses = status["destroys"].as_array().into_iter().flatten();
            let destroys = losses.map(|loss| loss["vm"].as_str().unwrap().into()).collect();
            Receipt { uid: value.uid, copies: *copies, destroys }
        });
        match &receipt {
            Ok(Receipt { uid, copies, destroys }) => trace::say(
                "client",
                format_args!("done: {} {uid}, on {copies} disks, destroys {destroys:?}", S::KIND),
            ),
            Err(error) => trace::say("client", format_args!("failed: {error}")),
        }
        self.judge.end_change(change, receipt);
        let (stored, _) = reply?;
        self.judge.note_declared(stored.value.uid, Some(stored.value.generation), stored.copies);
        Ok(stored.value)
    }

    /// Deletes a pool, a task or an image.
    pub async fn retire<S: Kind>(&self, through: &str, given: &str, force: bool) -> Reply<()> {
        trace::say(
            "client",
            format_args!("at {through}: delete {} {given}, force {force}", S::KIND),
        );
        self.judge.note_declaring(S::KIND, &name(given), Value::Null);
        let stored = self
            .ask(through, async |node| {
                node.admission
                    .objects
                    .delete::<S>(Actor::Agent, name(given), Delete { force, ..Delete::default() })
                    .await
            })
            .await?;
        self.judge.note_declared(stored.value.uid, None, stored.copies);
        Ok(())
    }

    /// Lists the objects of one kind.
    pub async fn objects<S: Kind>(&self, through: &str) -> Reply<Vec<Object<S, S::Status>>> {
        self.ask(through, async |node| Ok(node.queries.objects.list::<S>(None, 1000).await?.0))
            .await
    }

    pub async fn pool(&self, through: &str, given: &str) -> Reply<Pool> {
        self.ask(through, async |node| node.queries.objects.get::<PoolSpec>(&name(given)).await)
            .await
    }

    pub async fn task(&self, through: &str, given: &str) -> Reply<Task> {
        self.ask(through, async |node| node.queries.objects.get::<TaskSpec>(&name(given)).await)
            .await
    }

    /// The server groups that a host's back end has.
    pub fn groups_on(&self, host: &str) -> Vec<String> {
        let backends = self.judge.backends();
        let groups = backends.iter().find(|one| *one.host == *host).unwrap().groups.lock();
        groups.iter().cloned().collect()
    }

    /// Removes a VM from its back end without telling its agent.
    pub fn lose_vm(&self, uid: shoal_model::Uid) {
        self.judge.note_end(uid, trace::now());
        self.judge.backends().iter().for_each(|backend| drop(backend.machines.lock().remove(&uid)));
    }
}
