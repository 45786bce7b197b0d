//! Picks the members that are responsible for a key, with no election.

use std::cmp::Reverse;

use shoal_model::{Digest, MemberId};

/// Orders members by rendezvous hash, so that one leaving or joining moves no other's rank.
pub fn rank_keepers(
    key: impl AsRef<[u8]>,
    members: impl Iterator<Item = MemberId>,
) -> Vec<MemberId> {
    let mut members: Vec<_> = members.collect();
    members.sort_by_cached_key(|member| Reverse(Digest::of_parts(&[key.as_ref(), &member.0])));
    members
}
