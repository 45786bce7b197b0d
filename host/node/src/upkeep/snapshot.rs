//! The whole ledger at one moment, and the cluster that is founded on it when all else is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shoal_cluster::kinds::{Departure, Invitation, Member, Seat};
use shoal_cluster::{Body, Database, Marks, Record};
use shoal_model::{Digest, Name, Timestamp, Uid};

use crate::error::{NodeError, Result};
use crate::join::member_records;
use crate::{JoinRequest, Node};

#[derive(Debug)]
pub struct Snapshot {
    /// As they are stored, whether or not this release knows their kinds.
    pub records: Vec<Record>,
    pub code: Vec<Vec<u8>>,
    /// Members that may have writes which it lacks.
    pub out_of_sight: Vec<Name>,
}

impl Node {
    pub async fn snapshot(self: &Arc<Self>) -> Result<Snapshot> {
        let peers = self.peers_in_sight(&self.state.lock());
        if !peers.is_empty() && !self.catch_up(peers).await {
            let cause = "this agent cannot catch up with its peers, so a backup might lack \
                         their writes; try again, or through another agent";
            return Err(NodeError::Unavailable(cause.into()));
        }
        // An agent fetches code some time after it hears of it.
        let mut code = BTreeMap::new();
        for (digest, user) in self.code_in_use() {
            let lacking = |error| match error {
                NodeError::NotFound(_) => NodeError::Unavailable(format!(
                    "no agent in sight has the code of {user}, so a backup would not be whole; \
                     bring back one that has, or give that code again"
                )),
                error => error,
            };
            code.insert(digest, self.code(digest).await.map_err(lacking)?);
        }
        let read = move |database: &mut Database| {
            let mut records = Vec::new();
            database.each_record(|record| records.push(record))?;
            // Earlier policies', and that of whatever was pushed meanwhile.
            let mut rest = database.blob_digests()?;
            rest.retain(|digest| !code.contains_key(digest));
            for digest in rest {
                code.extend(database.blob(&digest)?.map(|bytes| (digest, bytes)));
            }
            Ok((records, code.into_values().collect()))
        };
        let (records, code) = self.store(read).await?;
        let seen = self.in_sight(&self.state.lock());
        Ok(Snapshot { records, code, out_of_sight: self.members_except(&seen) })
    }

    fn code_in_use(&self) -> Vec<(Digest, String)> {
        let plugins = &self.state.lock().index.plugins;
        let shadow = plugins.shadow().and_then(|setting| setting.choice.as_ref());
        let choices = plugins.policy().map(|setting| &setting.choice).into_iter().chain(shadow);
        let policies =
            choices.filter_map(|one| Some((one.digest?, format!("the policy {}", one.name))));
        let pushed =
            plugins.pushed().map(|(_, one)| (one.shape.digest, format!("the plugin {}", one.name)));
        policies.chain(pushed).collect()
    }
}

/// A snapshot's ledger, with `founder` as its only member.
///
/// The others have departed as if each had joined again, since nobody has said that their VMs are
/// gone. Invitations are left out, since they may have been used up since.
pub fn refounding_records(
    mut records: Vec<Record>,
    origin: u64,
    founder: &JoinRequest,
    now: Timestamp,
) -> Vec<Record> {
    let mut uids = (1..).map(|counter| Uid { origin, counter }).filter(|uid| !Marks::is_home(*uid));
    let members: Vec<(Uid, Member)> =
        records.iter().filter_map(|record| Some((record.uid, record.read()?))).collect();
    let departures = records.iter().filter_map(Record::read::<Departure>);
    let departed: BTreeSet<_> = departures.map(|left| left.key).collect();
    records.retain(|record| ![Invitation::KIND, Seat::KIND].contains(&&*record.kind));
    records.extend(uids.next().into_iter().flat_map(|uid| member_records(uid, founder, None, now)));
    for ((member, Member { name, key, .. }), uid) in members.into_iter().zip(uids) {
        let departure = Departure { name, key, forgotten: false, restored: true };
        records.extend((!departed.contains(&key)).then(|| Record::new(uid, &departure)));
        records.push(Marks::of(member));
    }
    records
}
