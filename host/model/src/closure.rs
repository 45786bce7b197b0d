//! Why a host takes no new VMs, and what becomes of those that it has.

use serde::{Deserialize, Serialize};

use crate::{Name, Rejection, Rule, Timestamp};

/// Why a host is closed to new VMs, as by a cordon or a drain, and whether its VMs must leave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostClosure {
    /// A stable word. A VM that fails because of this closure takes it as its own `reason`.
    pub reason: String,
    pub message: String,
    /// If set, the host drains: replaceable VMs move by this time, and the rest then fail.
    pub deadline: Option<Timestamp>,
    /// Set by an operator's drain: replaceable VMs move as they can be spared, and the rest stay.
    #[serde(default)]
    pub is_drained: bool,
}

impl HostClosure {
    pub fn is_draining(&self) -> bool {
        self.deadline.is_some() || self.is_drained
    }

    /// The rejection that this closed host gives a new VM.
    pub fn rejection(&self, host: &Name) -> Rejection {
        let rule = if self.is_draining() { Rule::Draining } else { Rule::Cordoned };
        Rejection::new(host, rule, format!("takes no new VMs: {}", self.message))
    }
}
