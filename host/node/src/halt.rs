//! When an agent must stop, because its directory can no longer speak for its member.
//!
//! Every record has one writer, who must remember what it wrote. An agent that does not could send
//! one VM to two hosts, so it stops, and leaves its VMs running for a new member to adopt.

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::StoreError;
use tokio::time::timeout;

use crate::error::{NodeError, Result};
use crate::node::State;
use crate::peers::{Request, Response, encode};
use crate::{Contact, Node};

/// The counter that keeps a directory stopped when no peer is there to stop it again.
pub(crate) const BEHIND: &str = "behind";
const TWIN_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("this host was removed from the cluster by `shoal host forget`")]
    Forgotten,
    #[error("another directory has joined the cluster under this host's name")]
    Replaced,
    #[error(
        "its peers hold writes of this agent's that its directory lacks, so the directory was \
         restored from an older copy, or is in use twice"
    )]
    Behind,
    #[error("an agent with this directory's key is running at {0}, so this directory is a copy")]
    Twin(String),
    #[error("{}", StoreError::Damaged(.0.clone()))]
    Damaged(String),
}

impl Halt {
    pub(crate) fn of_departure(forgotten: bool) -> Self {
        if forgotten { Self::Forgotten } else { Self::Replaced }
    }
}

impl Node {
    /// Returns if the node stops by itself. It has then touched no VM, and writes nothing more.
    pub async fn halted(&self) -> Halt {
        let mut halt = self.halt.subscribe();
        let cause = halt.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.expect("the node holds the sender")
    }

    pub(crate) fn halt(&self, cause: Halt) -> NodeError {
        self.halt.send_modify(|first| _ = first.get_or_insert_with(|| cause.clone()));
        self.stop();
        NodeError::Halted(cause)
    }

    pub(crate) fn own_departure(&self, state: &State) -> Option<Halt> {
        Some(Halt::of_departure(state.index.fleet.departure(self.me)?.1.forgotten))
    }

    /// Fails if this directory is known to be out of date, or its original is still running.
    pub(crate) async fn check_identity(self: &Arc<Self>) -> Result<()> {
        let departure = self.own_departure(&self.state.lock());
        let is_behind = self.store(|database| database.has_counted(BEHIND)).await?;
        if let Some(cause) = departure.or(is_behind.then_some(Halt::Behind)) {
            return Err(self.halt(cause));
        }
        if let Some(last) = self.contact(self.me)
            && let Some(address) = &last.address
            && self.runs_at(&last).await
        {
            return Err(self.halt(Halt::Twin(address.clone())));
        }
        Ok(())
    }

    /// Most often the address leads to this very process.
    async fn runs_at(&self, contact: &Contact) -> bool {
        let call = self.world.network.call(contact, encode(&Request::Run));
        let Ok(Ok(reply)) = timeout(TWIN_PATIENCE, call).await else { return false };
        matches!(serde_json::from_slice(&reply), Ok(Response::Run(run)) if run != self.config.seed)
    }
}
