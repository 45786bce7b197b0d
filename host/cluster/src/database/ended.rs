//! The VMs that ended at this agent. They are not part of the ledger, and no peer has a copy.

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use shoal_model::ended::{Usage, choose_records_to_drop};
use shoal_model::{Name, Timestamp, Uid};

use super::{Database, Result};

/// About what a row takes beside its body, with its entries in the indexes.
const ROW_OVERHEAD_BYTES: usize = 256;

/// What the database keeps of one VM that has ended.
#[derive(Clone, Debug)]
pub struct StoredEnding {
    pub uid: Uid,
    pub name: Name,
    /// The VM's pool or task.
    pub owner: Option<Name>,
    pub at: Timestamp,
    pub body: String,
}

impl StoredEnding {
    /// About how much of the disk this row takes.
    pub fn bytes(&self) -> u64 {
        (self.body.len() + ROW_OVERHEAD_BYTES) as u64
    }
}

/// Which ended VMs to read, and how many.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndedQuery {
    /// Return only the VMs that had this name, or the VM whose uid it spells.
    pub name: Option<Name>,
    /// Return only the VMs that sort before this time and uid.
    pub before: Option<(Timestamp, Uid)>,
    pub limit: usize,
    /// The answer is cut short once its bodies add up to more than this many bytes.
    pub bytes: usize,
}

impl Database {
    /// The bodies of the VMs that ended after `since`, newest first, and whether there are more.
    pub fn ended(&self, query: &EndedQuery, since: Timestamp) -> Result<(Vec<String>, bool)> {
        // The unary plus keeps SQLite from walking all of history in order, to find one name.
        let filter = match query.name {
            Some(_) => {
                "(name = ?4 OR uid = ?5) AND +at > ?1 AND (+at, uid) < (?2, ?3) ORDER BY +at"
            }
            None => "?4 IS ?5 AND at > ?1 AND (at, uid) < (?2, ?3) ORDER BY at",
        };
        let sql = format!("SELECT body FROM ended WHERE {filter} DESC, uid DESC");
        let (at, uid) = query.before.unwrap_or((Timestamp(i64::MAX), Uid::MAX));
        let name = query.name.as_deref();
        let as_uid = name.and_then(Uid::from_name).map(Uid::to_bytes);
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query(params![since.0, at.0, uid.to_bytes(), name, as_uid])?;
        let (mut bodies, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            if bodies.len() >= query.limit || bytes > query.bytes {
                return Ok((bodies, true));
            }
            let body: String = row.get(0)?;
            bytes += body.len();
            bodies.push(body);
        }
        Ok((bodies, false))
    }

    /// Drops the VMs that ended by `since`, then enough others that the rest fit in `limit` bytes.
    pub fn prune_ended(&mut self, since: Timestamp, limit: u64) -> Result<()> {
        self.unsynced(|database| {
            let transaction = database.connection.transaction()?;
            transaction.execute("DELETE FROM ended WHERE at <= ?", [since.0])?;
            let usage = transaction
                .prepare("SELECT uid, owner, bytes FROM ended ORDER BY at, uid")?
                .query_map([], |row| {
                    let (uid, bytes) = (Uid::from_bytes(row.get(0)?), row.get::<_, i64>(2)?);
                    Ok(Usage { uid, owner: row.get(1)?, bytes: bytes.cast_unsigned() })
                })?
                .collect::<rusqlite::Result<_>>()?;
            for uid in choose_records_to_drop(usage, limit) {
                let sql = "DELETE FROM ended WHERE uid = ?";
                transaction.prepare_cached(sql)?.execute([uid.to_bytes()])?;
            }
            Ok(transaction.commit()?)
        })
    }
}

pub(super) fn store(connection: &Connection, ending: &StoredEnding) -> Result<()> {
    let StoredEnding { uid, name, owner, at, body } = ending;
    let bytes = ending.bytes().cast_signed();
    connection
        .prepare_cached("INSERT OR REPLACE INTO ended VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(params![uid.to_bytes(), &**name, owner.as_deref(), at.0, bytes, body])?;
    Ok(())
}
