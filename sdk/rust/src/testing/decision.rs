//! Asks a policy as the agent would.

use serde_json::Value;

use super::{HostBuilder, RequestBuilder, imports};
use crate::policy::{self, Host, Policy, Verdict};

/// Loads a policy with these settings, and has it rank the hosts that have room for the VM.
///
/// It is an error if the settings are refused, if the policy fails, or if the agent would refuse
/// its answer: one with a score that is not finite, or with too few or too many verdicts.
///
/// ```
/// # use shoal_sdk::policy::{Host, Policy, Request, Verdict};
/// use shoal_sdk::testing::{decide, host, json, request};
/// # #[derive(serde::Deserialize)]
/// # struct LeastLoaded;
/// # impl Policy for LeastLoaded {
/// #     fn score(&self, _: &Request, host: &Host) -> Verdict { Verdict::Score(-host.load()) }
/// # }
///
/// let hosts = [host("ash").used(8, 0), host("birch")];
/// let decision = decide::<LeastLoaded>(json!({}), request("db"), hosts)?;
/// assert_eq!(decision.best(), Some("birch"));
/// # Ok::<(), String>(())
/// ```
pub fn decide<P: Policy>(
    settings: Value,
    vm: RequestBuilder,
    hosts: impl IntoIterator<Item = HostBuilder>,
) -> Result<Decision, String> {
    imports::LOG.take();
    let policy: P = policy::load(&settings)?;
    let (vm, needs) = vm.build();
    let hosts: Vec<Host> = hosts.into_iter().filter_map(|host| host.offer(&vm, needs)).collect();
    let verdicts = if hosts.is_empty() { Vec::new() } else { policy.rank(&vm, &hosts)? };
    if verdicts.len() != hosts.len() {
        return Err(format!("returned {} verdicts for {} hosts", verdicts.len(), hosts.len()));
    }
    let (mut scores, mut rejections) = (Vec::new(), Vec::new());
    for (host, verdict) in hosts.iter().zip(verdicts) {
        match verdict {
            // Adding zero turns -0 into 0, so that the two sort as equals.
            Verdict::Score(score) if score.is_finite() => scores.push((host.name(), score + 0.0)),
            Verdict::Score(score) => {
                return Err(format!("returned the score {score}, which is not finite"));
            }
            Verdict::Reject(why) => rejections.push((host.name(), why)),
        }
    }
    scores.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    Ok(Decision { scores, rejections, log: imports::LOG.take() })
}

/// What a policy made of some hosts.
#[derive(Clone, Debug)]
pub struct Decision {
    /// Best first.
    scores: Vec<(String, f64)>,
    rejections: Vec<(String, String)>,
    log: Vec<String>,
}

impl Decision {
    /// The host that beats all others. None if there is no host left, or if the best are tied,
    /// since the agent may then pick any of them.
    pub fn best(&self) -> Option<&str> {
        match self.scores.as_slice() {
            [(_, first), (_, second), ..] if first == second => None,
            scores => scores.first().map(|(name, _)| name.as_str()),
        }
    }

    /// The hosts that got a score, best first. Tied ones keep the order in which they were given.
    pub fn order(&self) -> Vec<&str> {
        self.scores.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The hosts that the policy rejected.
    pub fn rejected(&self) -> Vec<&str> {
        self.rejections.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// A host's score, if it got one.
    pub fn score(&self, host: &str) -> Option<f64> {
        self.scores.iter().find(|(name, _)| name == host).map(|(_, score)| *score)
    }

    /// Why the policy rejected a host, if it did.
    pub fn reason(&self, host: &str) -> Option<&str> {
        self.rejections.iter().find(|(name, _)| name == host).map(|(_, why)| why.as_str())
    }

    /// The lines that the policy logged.
    pub fn log(&self) -> &[String] {
        &self.log
    }
}
