//! From a package to a member that looks after itself.

#[cfg(target_os = "linux")]
pub(crate) mod clocks;
mod doctor;
#[cfg(target_os = "linux")]
mod macs;
mod package;
mod service;

use serde_json::Value;

use crate::harness::{Shoal, assert_has, has, outputs, text};

/// A launcher that runs another copy of the binary in place of the built one.
fn in_place(program: &std::path::Path) -> Vec<String> {
    ["sh", "-c", r#"shift; exec "$0" "$@""#, program.to_str().unwrap()].map(String::from).into()
}

struct Checkup(Value);

impl Checkup {
    /// Also checks that the exit code follows the faults, and that each has a mend.
    #[track_caller]
    fn by(shoal: &Shoal) -> Self {
        let run = shoal.run("doctor -o json");
        let found = Self(serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}")));
        let is_healthy = found.faults().is_empty();
        assert_eq!(run.code, Some(i32::from(!is_healthy)), "{run:?}");
        assert_eq!(found.0["healthy"], is_healthy);
        found.checks().for_each(|(_, it)| assert_eq!(it["mend"].is_null(), it["verdict"] == "ok"));
        found
    }

    /// Each with its topic and subject, as the table has them.
    fn checks(&self) -> impl Iterator<Item = (String, &Value)> {
        self.0["checks"].as_array().unwrap().iter().map(|check| {
            let subject = check["subject"].as_str().unwrap_or_default();
            (format!("{} {subject}", text(&check["topic"])).trim().to_owned(), check)
        })
    }

    fn faults(&self) -> Vec<String> {
        let faults = self.checks().filter(|(_, check)| check["verdict"] == "fault");
        faults.map(|(what, _)| what).collect()
    }

    #[track_caller]
    fn expect_faults(&self, faults: &[&str]) -> &Self {
        assert_eq!(self.faults(), faults, "{:#}", self.0);
        self
    }

    /// `parts` may be in the message or in the mend.
    #[track_caller]
    fn expect(&self, what: &str, verdict: &str, parts: &[&str]) -> &Self {
        let found = self.checks().find(|(name, it)| name == what && it["verdict"] == verdict);
        let (_, check) = found.unwrap_or_else(|| panic!("{what} is not {verdict}: {:#}", self.0));
        let words = format!("{} {}", text(&check["message"]), check["mend"].as_str().unwrap_or(""));
        parts.iter().for_each(|part| assert_has(&words, part));
        self
    }
}
