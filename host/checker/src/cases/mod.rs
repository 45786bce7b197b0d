//! Runs test cases against a policy.

mod expect;
mod file;

use serde_json::{Map, Value};
use shoal_model::decision::HostOutcome;
use shoal_model::policy::{Question, Ranking};
use shoal_model::{Name, Rejection, Uid};
use shoal_placement::{first_choice, outcomes};
use shoal_runtime::PolicyPlugin;

use crate::{Finding, Observer};
use expect::Expect;

const SHOWN_HOSTS: usize = 10;

/// A policy's test cases, gathered from case files and exported decisions.
#[derive(Default)]
pub struct Cases {
    all: Vec<Case>,
    /// The first case file's settings, used to replay decisions that another policy made.
    settings: Option<Map<String, Value>>,
}

struct Case {
    name: String,
    /// The VM's uid, which breaks ties between hosts.
    uid: Uid,
    question: Question,
    /// The hosts that the hard rules rejected.
    rejections: Vec<Rejection>,
    settings: Map<String, Value>,
    wanted: PassCondition,
}

/// What the policy must answer for a case to pass.
enum PassCondition {
    Written(Expect),
    /// The policy must repeat the live policy's first choice.
    AsLive(Option<Name>),
    /// The live policy failed, so any answer passes.
    AnyAnswer,
}

impl Cases {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

/// Runs each case, then the trial that `policy set` makes. The trial runs with the settings of each
/// case that expects no error, or with `given` if there are no cases.
pub async fn check_policy(
    policy: &PolicyPlugin,
    Cases { all: cases, .. }: &Cases,
    given: &Map<String, Value>,
    observer: &mut impl Observer,
) {
    let mut sound = Vec::from_iter(cases.is_empty().then_some(given));
    for case in cases {
        observer.progress(&case.name);
        observer.found(case.run(&policy.with_settings(&case.settings)).await);
        let should_fail =
            matches!(&case.wanted, PassCondition::Written(expect) if expect.error.is_some());
        if !should_fail && !sound.contains(&&case.settings) {
            sound.push(&case.settings);
        }
    }
    let mut faults = Vec::new();
    for settings in &sound {
        let fault = policy.with_settings(settings).try_out().await.err();
        faults
            .extend(fault.map(|fault| format!("with {}, it {fault}", serde_json::json!(settings))));
    }
    if !sound.is_empty() {
        observer.found(Finding::of("the trial that `policy set` makes, on two bare hosts", faults));
    }
}

impl Case {
    async fn run(&self, policy: &PolicyPlugin) -> Finding {
        let Self { name, uid, question, rejections, wanted, .. } = self;
        let ranking: Ranking = match (question.candidates.is_empty(), wanted) {
            (false, _) => policy.rank(question.clone()).await,
            (true, PassCondition::Written(_)) => Ok(Vec::new()).into(),
            (true, _) => return Finding::skipped(name, "no host got as far as the policy"),
        };
        let hosts = outcomes(*uid, question, &ranking, rejections);
        let (failure, chosen) =
            (ranking.verdicts.as_ref().err(), first_choice(*uid, question, &ranking));
        let word = |host: &Option<Name>| host.as_deref().unwrap_or("no host").to_owned();
        let mut faults = match wanted {
            PassCondition::Written(expect) => {
                expect.find_faults(failure.map(String::as_str), &hosts)
            }
            PassCondition::AsLive(live) if failure.is_none() && chosen != *live => {
                vec![format!(
                    "the cluster's policy chose {}, and this one {}",
                    word(live),
                    word(&chosen)
                )]
            }
            _ => Vec::from_iter(failure.cloned()),
        };
        if !faults.is_empty() {
            faults.extend(hosts.iter().filter_map(describe_outcome).take(SHOWN_HOSTS));
            faults
                .extend(ranking.log.iter().map(|line| format!("{}: {}", line.level, line.message)));
        }
        Finding::of(name, faults)
    }
}

fn describe_outcome(
    HostOutcome { name, score, message, facts, .. }: &HostOutcome,
) -> Option<String> {
    Some(match (score, facts) {
        (Some(score), _) => format!("{name} scored {}", score + 0.0),
        (None, Some(_)) => format!("{name} was rejected: {}", message.as_ref()?),
        (None, None) => format!("{name} was not put to the policy: it {}", message.as_ref()?),
    })
}
