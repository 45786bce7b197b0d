//! Users' requests. The judge hears of each as it begins and as it ends.

use std::sync::Arc;

use serde_json::{Value, json};
use shoal_model::api::Vm;
use shoal_model::{Digest, Power, VmSpec};
use shoal_node::{Actor, Create, Delete, Node, NodeError, Outcome, Stored};

use crate::Sim;
use crate::cluster::name;
use crate::judge::{ChangeRequest, Receipt, RequestKind, Scope};

type Reply<T> = Result<T, NodeError>;

/// A VM that takes one slot, with `keys` on top.
pub fn vm(name: &str, keys: Value) -> VmSpec {
    let mut entry = json!({ "name": name, "cpu": 1, "resources": { "slots": 1 } });
    entry.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    VmSpec::from_value(entry).unwrap()
}

fn receipt_of(stored: &Stored<Vm>) -> Receipt {
    Receipt { uid: stored.value.uid, copies: stored.copies, destroys: Vec::new() }
}

impl Sim {
    fn begin_edit(&self, through: &str, name: &str, entry: &Value, scope: Scope) -> usize {
        self.judge.begin_change(
            through,
            ChangeRequest { kind: "vm", name, entry, scope, is_create: false, key: None },
        )
    }

    /// Creates a VM, and returns once the VM is placed or queued.
    pub async fn create(&self, through: &str, spec: VmSpec) -> Reply<Stored<Vm>> {
        self.create_with(through, spec, Create { wait_placed: true, ..Create::default() }).await
    }

    /// Creates a VM with an idempotency key, so that the request can be repeated.
    pub async fn create_once(&self, through: &str, spec: VmSpec, key: &str) -> Reply<Stored<Vm>> {
        let how = Create { wait_placed: true, request: Some(Digest::of(key)), ..Create::default() };
        self.create_with(through, spec, how).await
    }

    pub(crate) async fn create_with(
        &self,
        through: &str,
        spec: VmSpec,
        how: Create,
    ) -> Reply<Stored<Vm>> {
        let request =
            self.judge.begin(through, &spec.name, RequestKind::Create(spec.clone(), how.request));
        let ask = ChangeRequest {
            kind: "vm",
            name: &spec.name,
            entry: &spec.to_value(),
            scope: Scope::All,
            is_create: true,
            key: how.request,
        };
        let change = self.judge.begin_change(through, ask);
        let reply = self
            .ask(through, async |node| node.admission.vms.create(Actor::Agent, spec, how).await)
            .await;
        self.judge.end(request, reply.as_ref());
        self.judge.end_change(change, reply.as_ref().map(receipt_of));
        reply
    }

    pub async fn apply(&self, through: &str, spec: VmSpec) -> Reply<(Stored<Vm>, Outcome)> {
        let request = self.judge.begin(through, &spec.name, RequestKind::Apply(spec.clone()));
        let change = self.begin_edit(through, &spec.name, &spec.to_value(), Scope::All);
        let apply = async |node: Arc<Node>| {
            node.admission.vms.apply(Actor::Agent, spec, Create::default()).await
        };
        let reply = self.ask(through, apply).await;
        self.judge.end(request, reply.as_ref().map(|(stored, _)| stored));
        self.judge.end_change(change, reply.as_ref().map(|(stored, _)| receipt_of(stored)));
        reply
    }

    /// Stops or starts a VM. The judge sees an apply of this agent's spec with `power` changed.
    pub async fn set_power(&self, through: &str, vm: &str, power: Power) -> Reply<Stored<Vm>> {
        let known =
            self.ask(through, async |node| node.queries.vms.get_known(&name(vm)).await).await?;
        let known = known.ok_or_else(|| NodeError::NotFound(vm.into()))?.spec;
        let request =
            self.judge.begin(through, &name(vm), RequestKind::Apply(VmSpec { power, ..known }));
        let change = self.begin_edit(through, vm, &json!({ "power": power }), Scope::Only("power"));
        self.judge.note_switch(vm);
        let reply = self
            .ask(through, async |node| {
                node.admission.vms.set_power(Actor::Agent, name(vm), power, None).await
            })
            .await;
        self.judge.end(request, reply.as_ref().map(|(stored, _)| stored));
        self.judge.end_change(change, reply.as_ref().map(|(stored, _)| receipt_of(stored)));
        Ok(reply?.0)
    }

    pub async fn delete(&self, through: &str, vm: &str) -> Reply<Stored<Vm>> {
        self.delete_with(through, vm, false).await
    }

    pub async fn delete_with(&self, through: &str, vm: &str, force: bool) -> Reply<Stored<Vm>> {
        let request = self.judge.begin(through, &name(vm), RequestKind::Delete);
        let reply = self
            .ask(through, async |node| {
                node.admission
                    .vms
                    .delete(Actor::Agent, name(vm), Delete { force, ..Delete::default() })
                    .await
            })
            .await;
        self.judge.end(request, reply.as_ref());
        reply
    }

    pub async fn get(&self, through: &str, vm: &str) -> Reply<Vm> {
        let began = crate::trace::now();
        let reply = self.ask(through, async |node| node.queries.vms.get(&name(vm)).await).await;
        reply.inspect(|vm| self.judge.check_read(through, began, vm))
    }

    pub async fn list(&self, through: &str) -> Reply<Vec<Vm>> {
        Ok(self.ask(through, async |node| node.queries.vms.list(None, 100_000).await).await?.0)
    }
}
