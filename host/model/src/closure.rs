//! Why a host takes no new VMs, and what becomes of those that it has.

use serde::{Deserialize, Serialize};

use crate::{Rule, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closure {
    /// A stable word, which VMs that fail for it take as theirs.
    pub reason: String,
    pub message: String,
    /// With one, the host drains: VMs that may be replaced move by then, and the rest then fail.
    pub deadline: Option<Timestamp>,
}

impl Closure {
    pub fn rule(&self) -> Rule {
        if self.deadline.is_some() { Rule::Draining } else { Rule::Cordoned }
    }
}
