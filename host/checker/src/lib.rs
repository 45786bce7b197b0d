//! Tests a plugin with no cluster, in the same sandbox as an agent's.

mod cases;
mod conformance;

use serde::Serialize;

pub use cases::{Cases, check_policy};
pub use conformance::{Plan, Suite};

/// How one check came out.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: String,
    pub outcome: Outcome,
    /// Why it failed or was skipped, and what may help to see why.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    Skipped,
}

/// Receives progress and findings while the checks run.
pub trait Observer {
    fn progress(&mut self, message: &str);
    fn found(&mut self, finding: Finding);
}

impl Finding {
    /// Makes a finding, which passes if there are no faults.
    fn of(name: &str, faults: Vec<String>) -> Self {
        let outcome = if faults.is_empty() { Outcome::Passed } else { Outcome::Failed };
        Self { name: name.into(), outcome, details: faults }
    }

    fn skipped(name: &str, why: &str) -> Self {
        Self { name: name.into(), outcome: Outcome::Skipped, details: vec![why.into()] }
    }
}
