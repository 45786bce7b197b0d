//! The tokens that have not been revoked.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound;

use shoal_model::{Digest, Name, Uid};

use crate::kinds::{AccountDeletion, Token};
use crate::{Marks, Record};

/// The index of accounts' tokens.
#[derive(Debug, Default)]
pub struct Tokens {
    by_uid: HashMap<Uid, Token>,
    /// The tokens by hash. A hash can have several uids, since a token that a user chose may be
    /// reissued with other roles.
    hashes: BTreeSet<(Digest, Uid)>,
    names: BTreeSet<(Name, Uid)>,
    /// The first token of each account that has been deleted.
    deleted: HashSet<Uid>,
    /// Tokens of deleted accounts that have no delete mark yet. They grant no access.
    leftovers: BTreeSet<Uid>,
}

impl Tokens {
    pub(super) fn put(&mut self, uid: Uid, token: Token) {
        if token.first.is_some_and(|first| self.deleted.contains(&first)) {
            self.leftovers.insert(uid);
            return;
        }
        self.hashes.insert((token.hash, uid));
        self.names.insert((token.account.clone(), uid));
        self.by_uid.insert(uid, token);
    }

    pub(super) fn put_deletion(&mut self, AccountDeletion { first_tokens }: AccountDeletion) {
        let descends = |token: &Token| token.first.is_some_and(|it| first_tokens.contains(&it));
        let tokens = self.by_uid.iter().filter(|(_, token)| descends(token));
        for uid in Vec::from_iter(tokens.map(|(uid, _)| *uid)) {
            self.remove(uid);
            self.leftovers.insert(uid);
        }
        self.deleted.extend(first_tokens);
    }

    /// The tokens of deleted accounts that have no delete mark yet.
    pub fn leftovers(&self) -> &BTreeSet<Uid> {
        &self.leftovers
    }

    pub(super) fn remove(&mut self, uid: Uid) -> bool {
        self.leftovers.remove(&uid);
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
        for record in records.iter().filter(|record| Marks::is_block_uid(record.uid)) {
            uids.extend(self.by_uid.keys().copied().filter(|uid| revokes(record, *uid)));
        }
        uids.into_iter().filter(|uid| self.remove(*uid)).count() > 0
    }

    pub fn with_hash(&self, hash: &Digest) -> Option<&Token> {
        let issues = self.hashes.range((*hash, Uid::MIN)..=(*hash, Uid::MAX));
        issues.map(|(_, uid)| &self.by_uid[uid]).max_by_key(|token| token.generation)
    }

    /// An account's tokens, newest first. There are several only if agents issued them
    /// independently.
    pub fn named(&self, name: &Name) -> Vec<(Uid, Token)> {
        let bearers = self.names.range((name.clone(), Uid::MIN)..=(name.clone(), Uid::MAX));
        let mut tokens: Vec<_> = bearers.map(|(_, uid)| (*uid, self.by_uid[uid].clone())).collect();
        tokens.sort_by_key(|(uid, token)| Reverse((token.created_at, *uid)));
        tokens
    }

    /// Lists the tokens in order of account name, from just after a cursor.
    pub fn after(&self, cursor: Option<(Name, Uid)>) -> impl Iterator<Item = (Uid, &Token)> {
        let from = cursor.map_or(Bound::Unbounded, Bound::Excluded);
        self.names.range((from, Bound::Unbounded)).map(|(_, uid)| (*uid, &self.by_uid[uid]))
    }
}
