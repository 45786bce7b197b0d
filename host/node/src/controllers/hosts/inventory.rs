//! What one load of a provider has listed. A reload or a restart begins a new one, since the
//! provider may then lead to another back end or folder.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use shoal_model::provider::{Owned, ProviderError};
use shoal_model::{Digest, Uid};

use crate::error::Result;
use crate::world::{Provider, ProviderSetup};

/// A list that confirms a delete allows one unchecked delete for every this many VMs in it. A
/// list's cost grows with its length, so a delete then costs the same however many VMs a host has.
const LISTED_FOR_EACH_DELETE: usize = 32;

pub(super) type Listing = Result<Arc<BTreeMap<Uid, Owned>>, ProviderError>;

/// Whether this load of a provider has had a VM in a list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListingState {
    /// The VM has run, and nothing shows that this load can see it. So its absence proves nothing.
    Awaited {
        /// The load before this one had the VM in a list.
        was_listed: bool,
    },
    Listed,
}

pub(super) struct ProviderInventory {
    pub(super) provider: Arc<dyn Provider>,
    pub(super) digest: Option<Digest>,
    lists_begun: AtomicU64,
    /// How many more deletes are taken at the provider's word.
    unchecked_deletes: AtomicUsize,
    /// The last list, with its number. The lock is held while a list is made.
    last: tokio::sync::Mutex<Option<(u64, Listing)>>,
    sightings: Mutex<BTreeMap<Uid, ListingState>>,
    /// The code that last saw each VM run, for those that this load has not seen running.
    ran_under: Mutex<BTreeMap<Uid, Digest>>,
}

impl ProviderInventory {
    /// `inherited` are the provider's VMs that have run.
    pub(super) fn new(setup: &ProviderSetup, inherited: &[Uid], earlier: Option<&Self>) -> Self {
        let code = |uid: &Uid| Some((*uid, earlier?.ran_under(*uid).or(earlier?.digest)?));
        let awaited = |uid: &Uid| {
            (
                *uid,
                ListingState::Awaited { was_listed: earlier.is_some_and(|it| it.has_listed(*uid)) },
            )
        };
        Self {
            provider: setup.provider.clone(),
            digest: setup.digest,
            lists_begun: AtomicU64::new(0),
            unchecked_deletes: AtomicUsize::new(0),
            last: None.into(),
            sightings: Mutex::new(inherited.iter().map(awaited).collect()),
            ran_under: Mutex::new(inherited.iter().filter_map(code).collect()),
        }
    }

    /// A list that began after this call did. Callers that wait together share one, so that a
    /// thousand deletes do not make a thousand lists.
    pub(super) async fn list(&self) -> Listing {
        let begun = self.lists_begun.load(SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, listing)) = last.as_ref().filter(|(number, _)| *number > begun) {
            return listing.clone();
        }
        let number = self.lists_begun.fetch_add(1, SeqCst) + 1;
        let by_uid = |owned: Owned| Some((owned.uid.parse().ok()?, owned));
        let listing: Listing = (self.provider.list().await)
            .map(|listed| Arc::new(listed.into_iter().filter_map(by_uid).collect()));
        let uids = listing.iter().flat_map(|listed| listed.keys());
        self.sightings.lock().extend(uids.map(|uid| (*uid, ListingState::Listed)));
        last.insert((number, listing)).1.clone()
    }

    /// A list of this length has agreed that a VM which had run is deleted.
    pub(super) fn trust_deletes(&self, listed: usize) {
        self.unchecked_deletes.store(listed / LISTED_FOR_EACH_DELETE, SeqCst);
    }

    pub(super) fn distrust_deletes(&self) {
        self.unchecked_deletes.store(0, SeqCst);
    }

    /// Whether the next delete may do without a list, which uses up some of that trust.
    pub(super) fn spend_trust(&self) -> bool {
        self.unchecked_deletes.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
    }

    /// Whether a VM has been listed, or is awaited in a list. None for a VM that this load has made
    /// or seen running, and has had in no list.
    pub(super) fn listing_state(&self, uid: Uid) -> Option<ListingState> {
        self.sightings.lock().get(&uid).copied()
    }

    pub(super) fn is_awaited(&self, uid: Uid) -> bool {
        matches!(self.listing_state(uid), Some(ListingState::Awaited { .. }))
    }

    /// Whether a list has had the VM since the agent started.
    pub(super) fn has_listed(&self, uid: Uid) -> bool {
        self.listing_state(uid).is_some_and(|it| it != ListingState::Awaited { was_listed: false })
    }

    /// Stops taking the absence of these VMs as proof that they are gone.
    pub(super) fn await_again(&self, uids: &[Uid]) {
        for uid in uids {
            let was_listed = self.has_listed(*uid);
            self.sightings.lock().insert(*uid, ListingState::Awaited { was_listed });
        }
    }

    pub(super) fn ran_under(&self, uid: Uid) -> Option<Digest> {
        self.ran_under.lock().get(&uid).copied()
    }

    pub(super) fn note_running(&self, uid: Uid) {
        self.ran_under.lock().remove(&uid);
        if self.is_awaited(uid) {
            self.sightings.lock().remove(&uid);
        }
    }

    /// Forgets the VMs that the host no longer has.
    pub(super) fn keep_only(&self, admitted: &BTreeSet<Uid>) {
        self.sightings.lock().retain(|uid, _| admitted.contains(uid));
        self.ran_under.lock().retain(|uid, _| admitted.contains(uid));
    }
}
