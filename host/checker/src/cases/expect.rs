//! What a case expects, and how an answer falls short of that.

use serde::Deserialize;
use shoal_model::Name;
use shoal_model::decision::HostOutcome;
use shoal_model::document::Invalid;

/// A case's `expect` table: what the policy's answer must satisfy.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Expect {
    /// The host that must beat every other. A tie fails, since each VM breaks ties differently.
    host: Option<Name>,
    /// Hosts that must each score higher than the next.
    order: Vec<Name>,
    rejected: Vec<Name>,
    queued: Option<bool>,
    /// Text that the policy's error must contain.
    pub(super) error: Option<String>,
}

impl Expect {
    /// Refuses an expectation that would prove nothing, or could never hold.
    pub(super) fn check(&self, hosts: &[&Name]) -> Result<(), Invalid> {
        if *self == Self::default() {
            return Err(Invalid::whole("give `host`, `order`, `rejected`, `queued` or `error`"));
        }
        if self.error.is_some()
            && (self.host.is_some() || self.order.len() + self.rejected.len() > 0)
        {
            return Err(Invalid::at(
                ["error"],
                "a policy that fails judges no host, so give this alone",
            ));
        }
        let lists =
            [("host", self.host.as_slice()), ("order", &self.order), ("rejected", &self.rejected)];
        for (key, names) in lists {
            if let Some(name) = names.iter().find(|name| !hosts.contains(name)) {
                return Err(Invalid::at([key], format!("{name} is not among the case's `hosts`")));
            }
        }
        Ok(())
    }

    pub(super) fn find_faults(&self, failure: Option<&str>, hosts: &[HostOutcome]) -> Vec<String> {
        match (failure, &self.error) {
            (Some(cause), Some(part)) if cause.contains(part) => return Vec::new(),
            (Some(cause), Some(part)) => {
                return vec![format!("expected an error with {part:?}, and {cause}")];
            }
            (Some(cause), None) => return vec![cause.into()],
            (None, Some(part)) => {
                return vec![format!("expected an error with {part:?}, and there was none")];
            }
            (None, None) => {}
        }
        let score = |name: &Name| hosts.iter().find(|host| host.name == *name)?.score;
        let scored: Vec<_> = hosts.iter().filter(|host| host.score.is_some()).collect();
        let mut faults = Vec::new();
        if let Some(host) = &self.host {
            let rival =
                scored.iter().find(|other| other.name != *host && other.score >= score(host));
            faults.extend(match rival {
                Some(rival) if rival.score == score(host) => Some(format!(
                    "expected {host}, and {} ties with it, so either could be chosen",
                    rival.name
                )),
                Some(rival) => Some(format!("expected {host}, and it chose {}", rival.name)),
                None => scored
                    .is_empty()
                    .then(|| format!("expected {host}, and the VM would be queued")),
            });
        }
        for (at, host) in self.order.iter().enumerate() {
            match self.order.get(at + 1) {
                _ if score(host).is_none() => {
                    faults.push(format!("expected {host} to have a score"))
                }
                Some(next) if score(host) <= score(next) => {
                    faults.push(format!("expected {host} to beat {next}"))
                }
                _ => {}
            }
        }
        let accepted = self.rejected.iter().filter(|host| score(host).is_some());
        faults.extend(accepted.map(|host| format!("expected {host} to be rejected")));
        match (self.queued, scored.first()) {
            (Some(true), Some(best)) => {
                faults.push(format!("expected it to be queued, and it chose {}", best.name))
            }
            (Some(false), None) => {
                faults.push("expected a host, and the VM would be queued".into())
            }
            _ => {}
        }
        faults
    }
}
