//! Turns a policy's verdicts into the order in which hosts are asked.

use shoal_model::policy::{Candidate, Verdict};
use shoal_model::{Rejection, Rule, Uid};

/// Returns the accepted candidates with their scores, best first, and the policy's rejections.
pub fn best_first<'a>(
    uid: Uid,
    candidates: &'a [Candidate],
    verdicts: &[Verdict],
) -> (Vec<(f64, &'a Candidate)>, Vec<Rejection>) {
    let (mut scored, mut rejections) = (Vec::new(), Vec::new());
    for (candidate, verdict) in candidates.iter().zip(verdicts) {
        let host = &candidate.host.name;
        match verdict {
            // Adding zero makes -0 equal to 0 in the total order.
            Verdict::Score(score) => scored.push((score + 0.0, tie_break(uid, host), candidate)),
            Verdict::Reject(why) => {
                rejections.push(Rejection::new(host, Rule::PolicyRejected, why))
            }
        }
    }
    scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    (scored.into_iter().map(|(score, _, candidate)| (score, candidate)).collect(), rejections)
}

/// Orders hosts with equal scores differently for each VM, so that placers do not all pick one
/// host.
pub(crate) fn tie_break(uid: Uid, host: &str) -> u64 {
    use std::hash::{DefaultHasher, Hash, Hasher};
    let mut hasher = DefaultHasher::new();
    (uid, host).hash(&mut hasher);
    hasher.finish()
}
