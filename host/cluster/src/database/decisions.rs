//! This agent's latest decision on each VM. They are not part of the ledger.

use rusqlite::{Connection, OptionalExtension, params};
use shoal_model::{Timestamp, Uid};

use super::{Database, Result};

/// How many of a policy's latest decisions are kept for replay, even after their VMs are gone.
pub const RECENT_DECISIONS: u16 = 1000;
const KEPT_BYTES: u32 = 32 << 20;
/// Pruning reads every row, so it runs only after this many bytes of decisions have been written.
pub(super) const PRUNE_AFTER_BYTES: usize = 2 << 20;

/// One placement decision, as the database stores it.
pub struct StoredDecision {
    pub uid: Uid,
    pub at: Timestamp,
    /// Whether any host got as far as the policy.
    pub ranked: bool,
    pub body: String,
}

impl Database {
    /// Stores decisions without syncing, since a sync would hold up the ledger's commits.
    pub fn put_decisions(&mut self, decisions: &[StoredDecision]) -> Result<()> {
        self.unsynced(|database| database.insert_decisions(decisions))
    }

    fn insert_decisions(&mut self, decisions: &[StoredDecision]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for StoredDecision { uid, at, ranked, body } in decisions {
            transaction
                .prepare_cached("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?)")?
                .execute(params![uid.to_bytes(), at.0, ranked, body])?;
            self.unpruned_bytes += body.len();
        }
        if self.unpruned_bytes >= PRUNE_AFTER_BYTES {
            drop_stale(&transaction)?;
            transaction.execute(
                "DELETE FROM decisions WHERE rowid <= (SELECT max(id) FROM (
                     SELECT rowid AS id, sum(octet_length(body)) OVER (ORDER BY rowid DESC) AS bytes
                     FROM decisions
                 ) WHERE bytes > ?)",
                [KEPT_BYTES],
            )?;
            self.unpruned_bytes = 0;
        }
        Ok(transaction.commit()?)
    }

    /// Reads the JSON of this agent's latest decision on a VM.
    pub fn decision(&self, uid: Uid) -> Result<Option<String>> {
        let mut query =
            self.connection.prepare_cached("SELECT body FROM decisions WHERE uid = ?")?;
        Ok(query.query_row([uid.to_bytes()], |row| row.get(0)).optional()?)
    }

    /// The time and VM of each of the latest decisions that a policy made, newest first.
    pub fn ranked_decisions(&self, limit: u16) -> Result<Vec<(Timestamp, Uid)>> {
        let sql = "SELECT at, uid FROM decisions WHERE ranked ORDER BY rowid DESC LIMIT ?";
        let mut query = self.connection.prepare(sql)?;
        let rows = query
            .query_map([limit], |row| Ok((Timestamp(row.get(0)?), Uid::from_bytes(row.get(1)?))))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

/// Drops the decisions on VMs that are gone, except the latest `RECENT_DECISIONS` ranked ones.
pub(super) fn drop_stale(connection: &Connection) -> Result<()> {
    connection.execute(
        "DELETE FROM decisions
         WHERE rowid NOT IN (SELECT rowid FROM decisions WHERE ranked ORDER BY rowid DESC LIMIT ?)
         AND NOT EXISTS (SELECT 1 FROM records WHERE records.uid = decisions.uid)",
        [RECENT_DECISIONS],
    )?;
    Ok(())
}
