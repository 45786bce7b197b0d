//! Why a node did not do what was asked, or has stopped altogether.

use shoal_cluster::{Fleet, Index, StoreError};
use shoal_model::Name;
use shoal_model::document::Invalid;

#[derive(Clone, Debug, thiserror::Error)]
pub enum NodeError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// A request's `If-Match` does not hold.
    #[error("{0}")]
    PreconditionFailed(String),
    #[error("{0}")]
    Denied(String),
    /// The request is worth trying again, here or at another agent.
    #[error("{0}")]
    Unavailable(String),
    /// A lender has no room for a borrower's VM. The borrower then places it elsewhere.
    #[error("{0}")]
    NoRoom(String),
    /// An offer has ended.
    #[error("{0}")]
    Gone(String),
    /// A queue is at its limit.
    #[error("{0}")]
    Busy(String),
    #[error(transparent)]
    Halted(#[from] Halt),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl NodeError {
    /// The error for an object that a later release wrote, and that this one cannot read.
    pub(crate) fn unread(kind: &str, name: &str) -> Self {
        Self::Unavailable(format!(
            "a later release wrote the {kind} {name}; ask an agent that has it, or upgrade this one"
        ))
    }

    pub(crate) fn no_host(fleet: &Fleet, name: &Name) -> Self {
        Self::NotFound(match fleet.owner_of(name) {
            Some(_) => {
                format!("{name} has joined, but its agent has not been heard from; start it")
            }
            None => format!("there is no host named {name}; `shoal get hosts` lists them"),
        })
    }

    pub(crate) fn no_vm(index: &Index, name: &Name) -> Self {
        let hint = match (index.pools.named(name), index.tasks.named(name)) {
            (Some(_), _) => format!("that is a pool, whose VMs `shoal describe pool {name}` lists"),
            (_, Some(_)) => format!("that is a task, whose VMs `shoal describe task {name}` lists"),
            _ => "`shoal get vms` lists them".into(),
        };
        Self::NotFound(format!("there is no VM named {name}; {hint}"))
    }

    pub(crate) fn vm_changed_meanwhile() -> Self {
        Self::Conflict("another request changed this VM at the same moment; try again".into())
    }

    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the agent is stopping; try another".into())
    }
}

pub(crate) type Result<T, E = NodeError> = std::result::Result<T, E>;

/// Why an agent must stop: its directory can no longer speak for its member.
///
/// Every record has one writer, which must remember what it wrote. An agent that does not could
/// send one VM to two hosts. So it stops, and leaves its VMs running for a new member to adopt.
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
