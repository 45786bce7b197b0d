//! What `shoal doctor` finds.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The results of all the checks that `shoal doctor` runs on one agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Checkup {
    /// Whether no check found a fault.
    pub healthy: bool,
    pub checks: Vec<Check>,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    /// What was checked, as a stable word: `agent`, `configuration`, `disk`, `scopes`,
    /// `certificates`, `policy`, `clock`, `peer`, `provider` or `macos`.
    pub topic: String,
    /// The peer, provider or setting of macOS that was checked.
    pub subject: Option<String>,
    pub verdict: Grade,
    pub message: String,
    /// What to do, unless the verdict is `ok`.
    pub mend: Option<String>,
}

/// The outcome of a check. Only a fault makes the agent unhealthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    Fault,
    #[serde(other)]
    Warning,
}

impl From<Vec<Check>> for Checkup {
    fn from(checks: Vec<Check>) -> Self {
        Self { healthy: checks.iter().all(|check| check.verdict != Grade::Fault), checks }
    }
}

impl Check {
    pub fn ok(topic: &str, message: impl Display) -> Self {
        let (topic, message) = (topic.into(), format!("{message:#}"));
        Self { topic, subject: None, verdict: Grade::Ok, message, mend: None }
    }

    pub fn warning(topic: &str, message: impl Display, mend: impl Display) -> Self {
        Self { verdict: Grade::Warning, mend: Some(mend.to_string()), ..Self::ok(topic, message) }
    }

    pub fn fault(topic: &str, message: impl Display, mend: impl Display) -> Self {
        Self { verdict: Grade::Fault, ..Self::warning(topic, message, mend) }
    }

    /// Names the peer, provider or setting that was checked.
    pub fn about(self, subject: impl Display) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }
}
