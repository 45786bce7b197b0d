//! A guest's console and its script's output, wherever it runs and after it is gone.
//!
//! A provider removes a console with its VM, and a boot removes the last boot's script. So the host
//! copies both into a spool of its own: while somebody reads them, and before either can be lost.
//! Readers read only the spool, so they lose nothing when the VM restarts or goes.

mod capture;
mod reader;
mod retention;
mod spool;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, try_unfold};
use futures::{StreamExt, TryStreamExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shoal_model::api::Vm;
use shoal_model::{Timestamp, Uid};
use shoal_node::NodeError;

use crate::run::Agent;
use crate::streams::{Opening, open, pieces};
pub(crate) use reader::local;
pub(crate) use retention::retention_loop;
pub(crate) use spool::Spools;

/// How often a follower looks for a VM's host, while it has none.
const PLACEMENT_GAP: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub(crate) follow: bool,
    pub(crate) only: Option<Source>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Console,
    Script,
}

impl Source {
    const ALL: [Self; 2] = [Self::Console, Self::Script];

    fn name(self) -> &'static str {
        match self {
            Self::Console => "console",
            Self::Script => "script",
        }
    }
}

impl Wanted {
    fn has(self, source: Source) -> bool {
        self.only.is_none_or(|only| only == source)
    }
}

/// Pieces of output. While a follower has nothing to read, it gets empty ones.
pub(crate) type Output = BoxStream<'static, Result<Bytes, NodeError>>;

/// The output of a VM that is live or has ended. With `follow`, it ends when the VM does.
pub(crate) async fn of(agent: Arc<Agent>, vm: &Vm, wanted: Wanted) -> Result<Output, NodeError> {
    if !wanted.follow || vm.status.ended.is_some() {
        return of_copy(&agent, vm, Wanted { follow: false, ..wanted }).await;
    }
    let mut follower = Follower { agent, uid: vm.uid, wanted, copy: None, placed_at: None };
    if vm.status.host.is_some() {
        follower.open(vm).await?;
    }
    let next = async |mut follower: Follower| Ok(follower.next().await?.map(|it| (it, follower)));
    Ok(try_unfold(follower, next).boxed())
}

/// The output on one host. When followed, it fails with `Gone` once the VM has left that host.
async fn of_copy(agent: &Arc<Agent>, vm: &Vm, wanted: Wanted) -> Result<Output, NodeError> {
    let (name, status) = (&vm.spec.name, &vm.status);
    let at = match (status.ended.as_ref().map(|ending| &ending.agent), &status.host) {
        (None, _) => match agent.node.agent_of(vm) {
            // It may have gone since it was looked up.
            Err(error) if agent.node.view_of(vm.uid).await?.is_none() => {
                let ended = agent.node.ended_vm(vm.uid).await.ok_or(error)?;
                return Box::pin(of_copy(agent, &ended, wanted)).await;
            }
            at => at?,
        },
        (Some(Some(keeper)), _) => agent.node.log_agent(name, keeper)?,
        (Some(None), None) => return Ok(stream::empty().boxed()),
        (Some(None), Some(host)) => {
            let cause = format!("the logs of {name} were on {host}, which was forgotten");
            return Err(NodeError::Conflict(cause));
        }
    };
    let (uid, expects_output) = (vm.uid, status.started_at.is_some() && !status.simulated);
    match at {
        None => Ok(local(agent.clone(), uid, wanted, expects_output)),
        Some(at) => {
            open(agent, &at, Opening::Console { uid, wanted, expects_output }).await.map(pieces)
        }
    }
}

/// Follows one VM from host to host.
struct Follower {
    agent: Arc<Agent>,
    uid: Uid,
    wanted: Wanted,
    copy: Option<Output>,
    /// When the host that was read last took the VM, which tells that copy from the next.
    placed_at: Option<Timestamp>,
}

impl Follower {
    async fn open(&mut self, vm: &Vm) -> Result<(), NodeError> {
        self.copy = Some(of_copy(&self.agent, vm, self.wanted).await?);
        self.placed_at = vm.status.scheduled_at;
        Ok(())
    }

    fn is_unread(&self, vm: &Vm) -> bool {
        vm.status.host.is_some() && vm.status.scheduled_at != self.placed_at
    }

    async fn next(&mut self) -> Result<Option<Bytes>, NodeError> {
        if let Some(copy) = &mut self.copy {
            match copy.try_next().await {
                Err(NodeError::Gone(_)) => self.copy = None,
                outcome => return outcome,
            }
        }
        let node = self.agent.node.clone();
        match node.view_of(self.uid).await? {
            Some(vm) if self.is_unread(&vm) => self.open(&vm).await?,
            Some(_) => tokio::time::sleep(PLACEMENT_GAP).await,
            None => match node.ended_vm(self.uid).await {
                // A short job may come and go between two looks.
                Some(vm) if self.is_unread(&vm) => self.open(&vm).await?,
                None if self.placed_at.is_none() => {
                    let cause = "the VM is gone, and no agent in sight keeps its logs";
                    return Err(NodeError::Unavailable(cause.into()));
                }
                _ => return Ok(None),
            },
        }
        Ok(Some(Bytes::new()))
    }
}
