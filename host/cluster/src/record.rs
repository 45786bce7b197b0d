//! One entry of the ledger.
//!
//! The envelope alone decides a merge, unless the object has been edited. The body is passed on
//! byte for byte, so an agent keeps and relays kinds and fields that only a later release
//! understands.

use std::collections::HashMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shoal_model::{Digest, MemberId, Uid};

use crate::kinds::{Advert, Assignment, Claim};

/// The content of one kind of record.
pub trait Body: Serialize + DeserializeOwned {
    const KIND: &'static str;

    /// Tells apart several records of this kind under one uid.
    fn part(&self) -> String {
        String::new()
    }

    /// The record's rank. The higher rank wins a merge. Records that never change have none.
    fn rank(&self) -> [u64; 3] {
        [0; 3]
    }

    /// A name that keepers let only one live uid of this kind have.
    fn name(&self) -> Option<String> {
        None
    }
}

/// One fact about a uid. Clones share one [`Envelope`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record(Arc<Envelope>);

/// A record's key, rank and name, around a body that is kept as raw JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub uid: Uid,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub part: String,
    pub rank: [u64; 3],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub body: Box<RawValue>,
}

impl Record {
    pub fn new<B: Body>(uid: Uid, body: &B) -> Self {
        Self::from(Envelope {
            uid,
            kind: B::KIND.into(),
            part: body.part(),
            rank: body.rank(),
            name: body.name(),
            body: serde_json::value::to_raw_value(body).expect("bodies have only text keys"),
        })
    }

    /// The body, if it is of this kind and this release can read it.
    pub fn read<B: Body>(&self) -> Option<B> {
        if self.kind == B::KIND { self.parse() } else { None }
    }

    /// The first readable body of this kind.
    pub fn find<B: Body>(records: &[Self]) -> Option<B> {
        records.iter().find_map(Self::read)
    }

    /// Drops each record that another in `records` outranks, and keeps the order. All records of an
    /// edited object stay, since each may have a change that the others lack.
    pub fn without_outranked(records: &[Self]) -> Vec<Self> {
        let mut highest = HashMap::new();
        for record in records.iter().filter(|record| !record.is_edited()) {
            let rank = highest.entry(record.key()).or_insert(record.rank);
            *rank = record.rank.max(*rank);
        }
        let stays = |record: &&Self| record.is_edited() || highest[&record.key()] == record.rank;
        records.iter().filter(stays).cloned().collect()
    }

    /// The form in which keepers first store a new object's record. The confirmed form outranks it.
    pub fn provisional(&self) -> Self {
        self.with_first_rank(0)
    }

    /// Whether this create is unconfirmed: its agent, `rank[1]`, may never have replied to the
    /// client.
    pub fn is_provisional(&self) -> bool {
        self.name.is_some() && self.rank[0] == 0 && self.rank[1] != 0
    }

    /// The confirmed form of a provisional record. Any other record is returned unchanged.
    pub fn confirmed(&self) -> Self {
        if self.is_provisional() { self.with_first_rank(1) } else { self.clone() }
    }

    fn with_first_rank(&self, first: u64) -> Self {
        Self::from(Envelope { rank: [first, self.rank[1], self.rank[2]], ..Envelope::clone(self) })
    }

    /// The generation of a VM's intent or an object's spec. A provisional record counts as 1.
    pub fn generation(&self) -> u64 {
        self.rank[0].max(1)
    }

    fn key(&self) -> (Uid, &str, &str) {
        (self.uid, &self.kind, &self.part)
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        let warn = |error: &serde_json::Error| {
            // The error's text may quote a secret.
            let (uid, kind, column) = (self.uid, &self.kind, error.column());
            tracing::warn!(%uid, kind, column, "unreadable record; a later release may have written it");
        };
        serde_json::from_str(self.body.get()).inspect_err(warn).ok()
    }

    /// About how many bytes this record takes in a message.
    pub fn weight(&self) -> usize {
        self.body.get().len() + 256
    }

    pub(crate) fn rank_bytes(&self) -> Vec<u8> {
        self.rank.iter().flat_map(|number| number.to_be_bytes()).collect()
    }

    pub(crate) fn hash(&self) -> u128 {
        let [kind, part, body] = [&*self.kind, &*self.part, self.body.get()].map(str::as_bytes);
        hash_of([&self.uid.to_bytes(), kind, part, &self.rank_bytes(), body])
    }
}

/// Hashes a record's uid, kind, part, rank and body, in that order.
pub(crate) fn hash_of(parts: [&[u8]; 5]) -> u128 {
    Digest::of_parts(&parts).short()
}

/// A member, as the writer of records.
#[derive(Clone, Copy, Debug)]
pub struct Author {
    pub member: MemberId,
    pub uid: Uid,
}

impl Author {
    /// Whether this member wrote the record, and always stores such a record before any peer has
    /// it.
    pub(crate) fn wrote(&self, record: &Record) -> bool {
        let [first, second, third] = record.rank;
        match &*record.kind {
            Claim::KIND => record.part.starts_with(&self.member.to_string()),
            // The first advert and the first assignment are exceptions: the inviter writes that
            // advert, and keepers may store that assignment before the placer does.
            Advert::KIND => record.uid == self.uid && first > 0,
            Assignment::KIND => second == self.member.to_u64() && (first, third) > (0, 0),
            _ => false,
        }
    }
}

impl From<Envelope> for Record {
    fn from(envelope: Envelope) -> Self {
        Self(Arc::new(envelope))
    }
}

impl std::ops::Deref for Record {
    type Target = Envelope;

    fn deref(&self) -> &Envelope {
        &self.0
    }
}
