//! Puts a policy's answer beside another's, or into words.

use std::collections::BTreeMap;

use shoal_model::decision::{HostFacts, HostOutcome};
use shoal_model::policy::{Question, Ranking, Verdict};
use shoal_model::swap::Difference;
use shoal_model::{Name, Rejection, Timestamp, Uid};

use crate::best_first;

/// The host that a policy would have asked first.
pub fn first_choice(uid: Uid, question: &Question, ranking: &Ranking) -> Option<Name> {
    let (best, _) = best_first(uid, &question.candidates, ranking.verdicts.as_deref().ok()?);
    best.first().map(|candidate| candidate.host.name.clone())
}

/// None if the candidate's first choice is `live`.
pub fn compare(
    (uid, at): (Uid, Timestamp),
    question: &Question,
    live: Option<Name>,
    ranking: &Ranking,
) -> Option<Difference> {
    let candidate = first_choice(uid, question, ranking);
    let message = match &ranking.verdicts {
        Err(cause) => cause.clone(),
        Ok(_) if candidate == live => return None,
        Ok(verdicts) => {
            let mut judged = question.candidates.iter().zip(verdicts);
            match judged.find(|(one, _)| Some(&one.host.name) == live.as_ref()) {
                Some((one, Verdict::Reject(why))) => format!("{}: {why}", one.host.name),
                _ => String::new(),
            }
        }
    };
    let (vm, failed) = (question.vm.name.clone(), ranking.verdicts.is_err());
    Some(Difference { vm, uid, at, live, candidate, failed, message })
}

/// Every host's part in a decision: those with a score, best first, then the nearest misses.
pub fn outcomes(
    uid: Uid,
    question: &Question,
    ranking: &Ranking,
    rejections: &[Rejection],
) -> Vec<HostOutcome> {
    let bare = |name: &Name| {
        let (score, reason, message, facts) = Default::default();
        HostOutcome { name: name.clone(), score, reason, message, facts }
    };
    let verdicts = ranking.verdicts.as_deref().unwrap_or_default();
    let mut hosts = BTreeMap::new();
    for (at, candidate) in question.candidates.iter().enumerate() {
        let score = match verdicts.get(at) {
            Some(Verdict::Score(score)) => Some(*score),
            _ => None,
        };
        let (name, facts) = (&candidate.host.name, Some(HostFacts::of(candidate, &question.vm)));
        hosts.insert(name, HostOutcome { score, facts, ..bare(name) });
    }
    let (best, vetoes) = best_first(uid, &question.candidates, verdicts);
    for Rejection { host, reason, message } in vetoes.iter().chain(rejections) {
        let outcome = hosts.entry(host).or_insert_with(|| bare(host));
        (outcome.reason, outcome.message) = (Some(*reason), Some(message.clone()));
    }
    let mut ordered: Vec<_> = best.iter().filter_map(|one| hosts.remove(&one.host.name)).collect();
    let mut rest: Vec<_> = hosts.into_values().collect();
    rest.sort_by_key(|host| (host.facts.is_none(), std::cmp::Reverse(host.reason)));
    ordered.append(&mut rest);
    ordered
}
