//! The whole ledger at one moment, for a backup.

use std::collections::BTreeMap;

use shoal_cluster::{Database, Record};
use shoal_model::{Digest, Name};

use super::ClusterQueries;
use crate::error::{NodeError, Result};

#[derive(Debug)]
pub struct Snapshot {
    /// The records as they are stored, whether or not this release knows their kinds.
    pub records: Vec<Record>,
    pub code: Vec<Vec<u8>>,
    /// Members that may have writes which the snapshot lacks.
    pub out_of_sight: Vec<Name>,
}

impl ClusterQueries {
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let peers = self.peers.view().peers_in_sight();
        if !peers.is_empty() && !self.repair.catch_up(peers).await {
            let cause = "this agent cannot catch up with its peers, so a backup might lack \
                         their writes; try again, or through another agent";
            return Err(NodeError::Unavailable(cause.into()));
        }
        // This agent may have heard of some code, and not have fetched it yet.
        let mut code = BTreeMap::new();
        for (digest, user) in self.code_in_use() {
            let lacking = |error| match error {
                NodeError::NotFound(_) => NodeError::Unavailable(format!(
                    "no agent in sight has the code of {user}, so a backup would not be whole; \
                     bring back one that has, or give that code again"
                )),
                error => error,
            };
            code.insert(digest, self.code.get(digest).await.map_err(lacking)?);
        }
        let read = move |database: &mut Database| {
            let mut records = Vec::new();
            database.each_record(|record| records.push(record))?;
            // The rest is the code of earlier policies, and of whatever was pushed meanwhile.
            let mut rest = database.blob_digests()?;
            rest.retain(|digest| !code.contains_key(digest));
            for digest in rest {
                code.extend(database.blob(&digest)?.map(|bytes| (digest, bytes)));
            }
            Ok((records, code.into_values().collect()))
        };
        let (records, code) = self.ledger.with_database(read).await?;
        let view = self.peers.view();
        Ok(Snapshot { records, code, out_of_sight: view.members_except(&view.in_sight()) })
    }

    /// Each digest, with words for what uses it.
    fn code_in_use(&self) -> Vec<(Digest, String)> {
        let plugins = &self.ledger.index().plugins;
        let shadow = plugins.shadow().and_then(|setting| setting.choice.as_ref());
        let choices = plugins.policy().map(|setting| &setting.choice).into_iter().chain(shadow);
        let policies =
            choices.filter_map(|it| Some((it.digest?, format!("the policy {}", it.name))));
        let pushed =
            plugins.pushed().map(|(_, it)| (it.shape.digest, format!("the plugin {}", it.name)));
        policies.chain(pushed).collect()
    }
}
