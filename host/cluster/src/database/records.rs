//! Merging and reading the ledger's records. Any order of the same merges ends in the same state.

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::value::RawValue;
use shoal_model::fields::EDITABLE_KINDS;
use shoal_model::{Timestamp, Uid};

use super::{Change, Database, Result, StoreError, requests};
use crate::kinds::{Vouch, Withdrawal};
use crate::record::{Envelope, hash_of};
use crate::{Body, Marks, Merged, Record, edits};

const SELECT: &str = "SELECT uid, kind, part, rank, name, body FROM records";

impl Database {
    /// All that is known of a uid: its records, or the marks that cover it.
    pub fn bundle(&self, uid: Uid) -> Result<Vec<Record>> {
        bundle(&self.connection, uid)
    }

    /// Every uid that bears a name, whether or not it is being deleted.
    pub fn named(&self, kind: &str, name: &str) -> Result<Vec<Uid>> {
        named(&self.connection, kind, name)
    }

    pub fn each_record(&self, mut visit: impl FnMut(Record)) -> Result<()> {
        let mut query = self.connection.prepare(SELECT)?;
        query.query_and_then([], read_row)?.try_for_each(|record| record.map(&mut visit))
    }

    /// Returns the fingerprint, if every record matches its checksum.
    pub(super) fn check_records(&self) -> Result<u128> {
        let sql = "SELECT uid, kind, part, rank, body, hash FROM records";
        let (mut query, mut fingerprint) = (self.connection.prepare(sql)?, 0);
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let bytes = |at| row.get_ref_unwrap(at).as_bytes().unwrap_or_default();
            let hash = hash_of([0, 1, 2, 3, 4].map(bytes));
            if bytes(5) != hash.to_be_bytes() {
                return Err(StoreError::Damaged("a record does not match its checksum".into()));
            }
            fingerprint ^= hash;
        }
        Ok(fingerprint)
    }

    pub(crate) fn each_hash(&self, mut visit: impl FnMut(Uid, u128)) -> Result<()> {
        let mut query = self.connection.prepare_cached("SELECT uid, hash FROM records")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            visit(Uid::from_bytes(row.get(0)?), u128::from_be_bytes(row.get(1)?));
        }
        Ok(())
    }
}

pub(super) fn named(connection: &Connection, kind: &str, name: &str) -> Result<Vec<Uid>> {
    let mut query =
        connection.prepare_cached("SELECT uid FROM records WHERE kind = ? AND name = ?")?;
    let uids = query.query_map([kind, name], |row| row.get(0).map(Uid::from_bytes))?;
    Ok(uids.collect::<rusqlite::Result<_>>()?)
}

pub(super) fn bundle(connection: &Connection, uid: Uid) -> Result<Vec<Record>> {
    let mut query = connection.prepare_cached(&format!("{SELECT} WHERE uid = ?"))?;
    let mut records: Vec<_> =
        query.query_and_then([uid.to_bytes()], read_row)?.collect::<Result<_>>()?;
    if records.is_empty() && marks_around(connection, uid)?.covers(uid) {
        records.push(Marks::of(uid));
    }
    Ok(records)
}

/// The records of this kind that have a name. SQLite finds them through `records_by_name`.
pub(super) fn named_of_kind(connection: &Connection, kind: &str) -> Result<Vec<Record>> {
    let sql = format!("{SELECT} WHERE kind = ? AND name IS NOT NULL");
    connection.prepare(&sql)?.query_and_then([kind], read_row)?.collect()
}

/// Every record of this kind. This scans the whole table.
pub(super) fn of_kind(connection: &Connection, kind: &str) -> Result<Vec<Record>> {
    connection
        .prepare(&format!("{SELECT} WHERE kind = ?"))?
        .query_and_then([kind], read_row)?
        .collect()
}

fn read_row(row: &Row<'_>) -> Result<Record> {
    let rank: [u8; 24] = row.get(3)?;
    let (rank, _) = rank.as_chunks();
    let damaged = |error| StoreError::Damaged(format!("a record cannot be read: {error}"));
    Ok(Record::from(Envelope {
        uid: Uid::from_bytes(row.get(0)?),
        kind: row.get(1)?,
        part: row.get(2)?,
        rank: std::array::from_fn(|at| u64::from_be_bytes(rank[at])),
        name: row.get(4)?,
        body: RawValue::from_string(row.get(5)?).map_err(damaged)?,
    }))
}

fn marks_around(connection: &Connection, uid: Uid) -> Result<Marks> {
    let sql = "SELECT body FROM records WHERE uid = ? AND kind = 'marks' AND part = ''";
    let block = Marks::block_of(uid).to_bytes();
    let body: Option<String> =
        connection.prepare_cached(sql)?.query_row([block], |row| row.get(0)).optional()?;
    let parsed = body.map(|body| serde_json::from_str(&body)).transpose();
    Ok(parsed
        .map_err(|error| StoreError::Damaged(format!("a mark cannot be read: {error}")))?
        .unwrap_or_default())
}

/// Another live uid that has one of these records' names.
pub(super) fn rival(connection: &Connection, records: &[Record]) -> Result<Option<Uid>> {
    let mut query = connection.prepare_cached(
        "SELECT uid FROM records AS named WHERE kind = ? AND name = ? AND uid != ?
         AND NOT EXISTS (SELECT 1 FROM records WHERE uid = named.uid AND kind = 'deletion')
         AND (NOT EXISTS (SELECT 1 FROM records WHERE uid = named.uid AND kind = 'withdrawal')
              OR EXISTS (SELECT 1 FROM records WHERE uid = named.uid AND kind = 'vouch'))",
    )?;
    for record in records.iter().filter(|record| record.name.is_some()) {
        let key = params![record.kind, record.name, record.uid.to_bytes()];
        if let Some(uid) = query.query_row(key, |row| row.get(0)).optional()? {
            return Ok(Some(Uid::from_bytes(uid)));
        }
    }
    Ok(None)
}

pub(super) fn is_withdrawn(connection: &Connection, uid: Uid) -> Result<bool> {
    let mut query =
        connection.prepare_cached("SELECT 1 FROM records WHERE uid = ? AND kind = ?")?;
    let mut has = |kind| query.exists(params![uid.to_bytes(), kind]);
    Ok((has(Withdrawal::KIND)? && !has(Vouch::KIND)?) || marks_around(connection, uid)?.covers(uid))
}

/// Whether this disk has neither the record nor anything that its writer wrote after it.
pub(super) fn is_unseen(connection: &Connection, record: &Record) -> Result<bool> {
    let rank = record.rank_bytes();
    Ok(match stored_version(connection, record)? {
        Some((stored, hash)) => rank > stored || (rank == stored && hash != record.hash()),
        None => !marks_around(connection, record.uid)?.covers(record.uid),
    })
}

/// Merges one record into the ledger. Returns `Some` if an edited object was merged field by field,
/// and that changed the stored record.
pub(super) fn merge(
    connection: &Connection,
    record: &Record,
    now: Timestamp,
    fingerprint: &mut u128,
    changes: &mut Vec<Change>,
) -> Result<Option<Merged>> {
    let marks = marks_around(connection, record.uid)?;
    if record.kind == Marks::KIND {
        return merge_marks(connection, record, &marks, now, fingerprint, changes).map(|()| None);
    }
    if marks.covers(record.uid) {
        return Ok(None);
    }
    let old = stored_version(connection, record)?;
    let mut new = (record.rank_bytes(), record.hash());
    let merged = match old.as_ref().is_some_and(|old| *old != new) {
        true => merge_fields(connection, record)?,
        false => None,
    };
    let record = merged.as_ref().map_or(record, |merged| &merged.record);
    let is_news = match &old {
        Some((_, hash)) if merged.is_some() => {
            new.1 = record.hash();
            new.1 != *hash
        }
        // The hash settles equal ranks, so that even a writer's mistake converges.
        Some(old) => new > *old,
        None => true,
    };
    if is_news {
        put(connection, record, new.1)?;
        *fingerprint ^= new.1 ^ old.map_or(0, |(_, hash)| hash);
        changes.push(Change::Put(record.clone()));
    }
    Ok(merged.filter(|_| is_news))
}

/// Merges a record with the stored one field by field. Returns `None` if rank must decide instead,
/// as it does when neither record has been edited.
fn merge_fields(connection: &Connection, record: &Record) -> Result<Option<Merged>> {
    if !EDITABLE_KINDS.contains(&&*record.kind) || !record.part.is_empty() {
        return Ok(None);
    }
    let sql = format!("{SELECT} WHERE uid = ? AND kind = ? AND part = ''");
    let mut query = connection.prepare_cached(&sql)?;
    let stored =
        query.query_and_then(params![record.uid.to_bytes(), record.kind], read_row)?.next();
    let stored = stored.transpose()?.filter(|stored| stored.is_edited() || record.is_edited());
    Ok(stored.and_then(|stored| edits::merge(&stored, record)))
}

fn merge_marks(
    connection: &Connection,
    record: &Record,
    known: &Marks,
    now: Timestamp,
    fingerprint: &mut u128,
    changes: &mut Vec<Change>,
) -> Result<()> {
    let Some(incoming) = record.read::<Marks>() else { return Ok(()) };
    let (block, all) = (Marks::block_of(record.uid), known.union(&incoming));
    if all == *known {
        return Ok(());
    }
    let merged = Record::new(block, &all);
    *fingerprint ^=
        merged.hash() ^ stored_version(connection, &merged)?.map_or(0, |(_, hash)| hash);
    put(connection, &merged, merged.hash())?;
    let mut purge = connection.prepare_cached(
        "DELETE FROM records WHERE uid BETWEEN ? AND ? AND kind != 'marks' RETURNING uid, hash",
    )?;
    let mut purged = std::collections::BTreeSet::new();
    for (first, last) in incoming.union(&Marks::default()).ranges(block) {
        requests::remember(connection, (first, last), now)?;
        let mut rows = purge.query([first.to_bytes(), last.to_bytes()])?;
        while let Some(row) = rows.next()? {
            purged.insert(Uid::from_bytes(row.get(0)?));
            *fingerprint ^= u128::from_be_bytes(row.get(1)?);
        }
    }
    changes.extend(purged.into_iter().map(Change::Purged));
    Ok(())
}

/// The rank and hash of the stored record that this one would replace.
fn stored_version(connection: &Connection, record: &Record) -> Result<Option<(Vec<u8>, u128)>> {
    let sql = "SELECT rank, hash FROM records WHERE uid = ? AND kind = ? AND part = ?";
    let key = params![record.uid.to_bytes(), record.kind, record.part];
    let read = |row: &Row<'_>| Ok((row.get(0)?, u128::from_be_bytes(row.get(1)?)));
    Ok(connection.prepare_cached(sql)?.query_row(key, read).optional()?)
}

fn put(connection: &Connection, record: &Record, hash: u128) -> Result<()> {
    connection
        .prepare_cached("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            record.uid.to_bytes(),
            record.kind,
            record.part,
            record.rank_bytes(),
            hash.to_be_bytes(),
            record.name,
            record.body.get(),
        ])?;
    Ok(())
}
