//! The one meaning of *busy*. Scaling, updates, drains and healing all wait for a busy VM.
//!
//! A pool goes by its VMs' claims, which may be stale. So its deletions are *graceful*: the VM's
//! own host asks again whether the VM is busy, and has the last word.

use shoal_cluster::{Index, VmCopy, VmEntry, VmHead};
use shoal_model::life::Then;
use shoal_model::pool::Strategy;
use shoal_model::{Phase, Power};

/// When a VM is busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BusyRule {
    Never,
    WhileScriptRuns,
    OnceBegun,
}

impl BusyRule {
    pub(crate) fn of(index: &Index, head: &VmHead) -> Self {
        Self::under(pool_strategy(index, head), head)
    }

    /// The rule for a VM. `strategy` is that of the VM's pool, if it has one.
    pub(crate) fn under(strategy: Option<Strategy>, head: &VmHead) -> Self {
        match (strategy, head.then) {
            (Some(Strategy::OnFinish), _) => Self::OnceBegun,
            // A `keep` script in a rolling pool is a server, which would hold up every update for
            // ever.
            (Some(Strategy::Rolling), Some(Then::Keep)) | (_, None) => Self::Never,
            _ => Self::WhileScriptRuns,
        }
    }

    pub(crate) fn is_met(self, head: &VmHead, copy: &VmCopy) -> bool {
        let is_on = head.power == Power::Running && !copy.ended && copy.yielded.is_none();
        // A VM that is to run a script has no work until its guest has been reached.
        let has_begun = copy.phase != Phase::Starting
            && (head.then.is_none() || copy.is_ready || copy.has_scripted);
        match self {
            Self::Never => false,
            Self::WhileScriptRuns => is_on && copy.is_scripting,
            Self::OnceBegun => is_on && has_begun,
        }
    }
}

fn pool_strategy(index: &Index, head: &VmHead) -> Option<Strategy> {
    let owner = head.owner.as_ref()?;
    let name = owner.pool.as_ref()?;
    let of_task = || index.tasks.get(owner.uid)?.spec.pool.iter().find(|pool| pool.name == *name);
    let pool = index.pools.get(owner.uid).map(|pool| &*pool.spec).or_else(of_task);
    // Until the pool's record arrives, the strategy that waits longest is the safe one.
    Some(pool.map_or(Strategy::OnFinish, |pool| pool.update.strategy))
}

pub(crate) fn is_busy(index: &Index, head: &VmHead, copy: &VmCopy) -> bool {
    BusyRule::of(index, head).is_met(head, copy)
}

pub(crate) fn can_be_busy(index: &Index, head: &VmHead) -> bool {
    BusyRule::of(index, head) != BusyRule::Never
}

/// Whether a VM has been deleted gracefully, and is of a kind that can be busy.
pub(crate) fn is_allowed_to_finish(index: &Index, entry: &VmEntry) -> bool {
    entry.may_finish && entry.head.as_ref().is_some_and(|head| can_be_busy(index, head))
}

/// Whether a VM has been deleted gracefully, and is still at work.
pub(crate) fn is_finishing(index: &Index, entry: &VmEntry) -> bool {
    let head = entry.head.as_ref().filter(|_| entry.may_finish);
    head.is_some_and(|head| entry.copies().any(|(_, copy)| is_busy(index, head, copy)))
}

/// Whether the loss of a VM's host or placer has its pool make a new VM, rather than a second copy
/// of this one. Two copies would each take a job, and the end of either would delete both.
pub(crate) fn is_never_copied(index: &Index, head: &VmHead) -> bool {
    pool_strategy(index, head).is_some() && can_be_busy(index, head)
}
