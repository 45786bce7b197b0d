//! The tokens that have not been revoked.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;

use shoal_model::{Digest, Name, Uid};

use crate::kinds::Token;
use crate::{Marks, Record};

#[derive(Debug, Default)]
pub struct Tokens {
    by_uid: HashMap<Uid, Token>,
    /// A token that its user chose may be issued again, with other roles.
    hashes: BTreeSet<(Digest, Uid)>,
    names: BTreeSet<(Name, Uid)>,
}

impl Tokens {
    pub(super) fn put(&mut self, uid: Uid, token: Token) {
        self.hashes.insert((token.hash, uid));
        self.names.insert((token.account.clone(), uid));
        self.by_uid.insert(uid, token);
    }

    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        let Some(token) = self.by_uid.remove(&uid) else { return false };
        self.hashes.remove(&(token.hash, uid));
        self.names.remove(&(token.account, uid))
    }

    /// Drops the tokens that these records revoke, and says whether there were any.
    pub fn heed_marks(&mut self, records: &[Record]) -> bool {
        let revokes = |record: &Record, uid: Uid| {
            record.uid == Marks::block_of(uid)
                && record.read().is_some_and(|marks: Marks| marks.covers(uid))
        };
        let mut uids = Vec::new();
        for record in records.iter().filter(|record| Marks::is_home(record.uid)) {
            uids.extend(self.by_uid.keys().copied().filter(|uid| revokes(record, *uid)));
        }
        uids.into_iter().filter(|uid| self.remove(*uid)).count() > 0
    }

    pub fn with_hash(&self, hash: &Digest) -> Option<&Token> {
        let issues = self.hashes.range((*hash, Uid::MIN)..=(*hash, Uid::MAX));
        issues.map(|(_, uid)| &self.by_uid[uid]).max_by_key(|token| token.generation)
    }

    /// More than one only if they were issued apart. Newest first.
    pub fn named(&self, name: &Name) -> Vec<(Uid, Token)> {
        let bearers = self.names.range((name.clone(), Uid::MIN)..=(name.clone(), Uid::MAX));
        let mut tokens: Vec<_> = bearers.map(|(_, uid)| (*uid, self.by_uid[uid].clone())).collect();
        tokens.sort_by_key(|(uid, token)| Reverse((token.created_at, *uid)));
        tokens
    }

    /// In order of name, from just after a cursor.
    pub fn after(&self, cursor: Option<(Name, Uid)>) -> impl Iterator<Item = (Uid, &Token)> {
        let from = cursor.map_or(Bound::Unbounded, Bound::Excluded);
        self.names.range((from, Bound::Unbounded)).map(|(_, uid)| (*uid, &self.by_uid[uid]))
    }
}
