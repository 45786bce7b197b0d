//! Finds the uids on which two ledgers differ, by negentropy.

use std::collections::BTreeSet;

use negentropy::{Id, Negentropy, NegentropyStorageVector};
use shoal_model::Uid;

use crate::{Database, StoreError};

const FRAME_BYTES: u64 = 512 << 10;

/// A failure to compare two ledgers.
#[derive(Debug, thiserror::Error)]
#[error("comparing ledgers failed: {0}")]
pub struct CompareError(negentropy::Error);

/// The ids of a ledger's records at one moment.
pub struct Inventory(NegentropyStorageVector);

/// What one round of a comparison found.
#[derive(Debug, Default)]
pub struct Round {
    /// Uids with a record that the peer lacks.
    pub ours: BTreeSet<Uid>,
    /// Uids with a record that we lack.
    pub theirs: BTreeSet<Uid>,
    /// What to ask next, unless the comparison is done.
    pub next: Option<Vec<u8>>,
}

impl Inventory {
    pub fn take(database: &Database) -> Result<Self, StoreError> {
        let mut storage = NegentropyStorageVector::new();
        let mut outcome = Ok(());
        // An id starts with the uid, so that recent writes sort together and an id says what to
        // fetch.
        database.each_hash(|uid, hash| {
            let mut id = [0; 32];
            id[..16].copy_from_slice(&uid.to_bytes());
            id[16..].copy_from_slice(&hash.to_be_bytes());
            if let Err(error) = storage.insert(0, Id::from_byte_array(id)) {
                outcome = Err(error);
            }
        })?;
        outcome
            .and_then(|()| storage.seal())
            .map_err(|error| StoreError::Other(error.to_string()))?;
        Ok(Self(storage))
    }

    /// Starts a comparison, and returns the first question to send to the peer.
    pub fn open(&self) -> Result<Vec<u8>, CompareError> {
        self.session()?.initiate().map_err(CompareError)
    }

    /// Answers a peer's question. No state is kept between rounds.
    pub fn answer(&self, question: &[u8]) -> Result<Vec<u8>, CompareError> {
        self.session()?.reconcile(question).map_err(CompareError)
    }

    /// Reads a peer's answer.
    pub fn follow(&self, answer: &[u8]) -> Result<Round, CompareError> {
        let (mut session, mut ours, mut theirs) = (self.session()?, Vec::new(), Vec::new());
        session.set_initiator();
        let next =
            session.reconcile_with_ids(answer, &mut ours, &mut theirs).map_err(CompareError)?;
        let uid = |id: Id| Uid::from_bytes(std::array::from_fn(|at| id.as_bytes()[at]));
        Ok(Round {
            ours: ours.into_iter().map(uid).collect(),
            theirs: theirs.into_iter().map(uid).collect(),
            next,
        })
    }

    fn session(&self) -> Result<Negentropy<'_, NegentropyStorageVector>, CompareError> {
        Negentropy::borrowed(&self.0, FRAME_BYTES).map_err(CompareError)
    }
}
