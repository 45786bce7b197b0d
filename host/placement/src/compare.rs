//! Compares two policies' rankings, and explains a ranking host by host.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use shoal_model::decision::{HostFacts, HostOutcome};
use shoal_model::policy::{Candidate, Question, Ranking, Verdict};
use shoal_model::swap::Difference;
use shoal_model::{Name, Rejection, Timestamp, Uid};

use crate::best_first;

/// The host that a policy would have asked first.
pub fn first_choice(uid: Uid, question: &Question, ranking: &Ranking) -> Option<Name> {
    let (best, _) = best_first(uid, &question.candidates, ranking.verdicts.as_deref().ok()?);
    best.first().map(|(_, candidate)| candidate.host.name.clone())
}

/// How a candidate policy differs from the live one. `None` if its first choice is also `live`.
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
    let verdicts = ranking.verdicts.as_deref().unwrap_or_default();
    let (best, vetoes) = best_first(uid, &question.candidates, verdicts);
    let mut refusals: BTreeMap<_, _> =
        vetoes.iter().chain(rejections).map(|one| (&one.host, one)).collect();
    let outcome = |name: &Name, score, facts, refusal: Option<&Rejection>| {
        let (reason, message) = refusal.map(|one| (one.reason, one.message.clone())).unzip();
        HostOutcome { name: name.clone(), score, reason, message, facts }
    };
    let mut of_candidate = |candidate: &Candidate, score| {
        let (name, facts) = (&candidate.host.name, HostFacts::of(candidate, &question.vm));
        outcome(name, score, Some(facts), refusals.remove(name))
    };
    let mut hosts = Vec::with_capacity(question.candidates.len() + rejections.len());
    hosts.extend(best.iter().map(|(score, candidate)| of_candidate(candidate, Some(*score))));
    let is_unscored = |at: &usize| !matches!(verdicts.get(*at), Some(Verdict::Score(_)));
    let unscored = (0..question.candidates.len()).filter(is_unscored);
    hosts.extend(unscored.map(|at| of_candidate(&question.candidates[at], None)));
    hosts.extend(refusals.into_iter().map(|(name, one)| outcome(name, None, None, Some(one))));
    hosts[best.len()..].sort_by_key(|host| (host.facts.is_none(), Reverse(host.reason)));
    hosts
}
