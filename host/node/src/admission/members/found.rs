//! The first records of a cluster that is new, or is restored from a backup.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::{Advert, Departure, Invitation, InvitationUse, Member, Sponsor, Token};
use shoal_cluster::{Body, Marks, Record};
use shoal_model::account::Roles;
use shoal_model::{Digest, Name, Timestamp, Uid};

/// What a would-be member says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub name: Name,
    /// The digest of its public key.
    pub key: Digest,
    /// None if it is outbound only.
    pub address: Option<String>,
    pub remotes: Vec<Name>,
    /// Take the place of the member that has this name, whose directory is lost.
    #[serde(default)]
    pub replace: bool,
}

pub(super) fn member_records(
    uid: Uid,
    request: &JoinRequest,
    sponsor: Option<Sponsor>,
    now: Timestamp,
) -> Vec<Record> {
    let member = Member { name: request.name.clone(), key: request.key, joined_at: now, sponsor };
    let advert = Advert { address: request.address.clone(), ..Advert::default() };
    vec![Record::new(uid, &member), Record::new(uid, &advert)]
}

/// The ledger of a new cluster: its first member, and the first account's token.
pub fn founding_records(
    origin: u64,
    founder: &JoinRequest,
    account: Name,
    token: &str,
    now: Timestamp,
) -> Vec<Record> {
    let mut records = member_records(Uid { origin, counter: 1 }, founder, None, now);
    let token = Token {
        account,
        hash: Digest::of(token),
        roles: Roles::admin(),
        generation: 1,
        created_at: now,
        created_by: None,
        expires_at: None,
        request: None,
        writer: None,
        first: None,
    };
    records.push(Record::new(Uid { origin, counter: 2 }, &token));
    records
}

/// A backup's ledger, with `founder` as its only member.
///
/// The others have departed as if each had joined again, since nobody has said that their VMs are
/// gone. Invitations are left out, since they may have been used up after the backup.
pub fn refounding_records(
    mut records: Vec<Record>,
    origin: u64,
    founder: &JoinRequest,
    now: Timestamp,
) -> Vec<Record> {
    let mut uids =
        (1..).map(|counter| Uid { origin, counter }).filter(|uid| !Marks::is_block_uid(*uid));
    let members: Vec<(Uid, Member)> =
        records.iter().filter_map(|record| Some((record.uid, record.read()?))).collect();
    let departures = records.iter().filter_map(Record::read::<Departure>);
    let departed: BTreeSet<_> = departures.map(|left| left.key).collect();
    records.retain(|record| ![Invitation::KIND, InvitationUse::KIND].contains(&&*record.kind));
    records.extend(uids.next().into_iter().flat_map(|uid| member_records(uid, founder, None, now)));
    for ((member, Member { name, key, .. }), uid) in members.into_iter().zip(uids) {
        let departure = Departure { name, key, forgotten: false, restored: true };
        records.extend((!departed.contains(&key)).then(|| Record::new(uid, &departure)));
        records.push(Marks::of(member));
    }
    records
}
