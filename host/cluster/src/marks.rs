//! Delete marks. A mark beats every record of its uid, and never expires.
//!
//! Marks are kept as ranges of counters, one record for each block of an origin, and merge by
//! union. So deleting a hundred thousand VMs leaves a few dozen small records.

use serde::{Deserialize, Serialize};
use shoal_model::Uid;

use crate::{Body, Record};

/// How many uids one record of marks covers. This bounds the record that a delete rewrites.
const BLOCK: u64 = 1024;

/// Inclusive ranges of offsets into a block, sorted and not touching.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks(Vec<(u64, u64)>);

impl Body for Marks {
    const KIND: &'static str = "marks";
}

impl Marks {
    /// The record that marks one uid.
    pub fn of(uid: Uid) -> Record {
        let offset = uid.counter % BLOCK;
        Record::new(Self::block_of(uid), &Self(vec![(offset, offset)]))
    }

    /// The uids that a record marks as deleted. Empty if the record is of another kind.
    pub fn uids(record: &Record) -> Vec<Uid> {
        let marks = record.read::<Self>().unwrap_or_default().union(&Self::default());
        let each = |(first, last): (Uid, Uid)| {
            (first.counter..=last.counter).map(move |counter| Uid { counter, ..first })
        };
        marks.ranges(Self::block_of(record.uid)).flat_map(each).collect()
    }

    /// Whether this uid is reserved for storing a block's marks, so that no object may be given it.
    pub fn is_block_uid(uid: Uid) -> bool {
        uid == Self::block_of(uid)
    }

    pub(crate) fn block_of(uid: Uid) -> Uid {
        Uid { counter: uid.counter - uid.counter % BLOCK, ..uid }
    }

    /// Whether `uid`, which lies in this block, is marked.
    pub(crate) fn covers(&self, uid: Uid) -> bool {
        self.0.iter().any(|(first, last)| (*first..=*last).contains(&(uid.counter % BLOCK)))
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        let sound = |(first, last): &&(u64, u64)| first <= last && *last < BLOCK;
        let mut ranges: Vec<_> = self.0.iter().chain(&other.0).filter(sound).copied().collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1 + 1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    /// The ranges as uids. `block` is the record's uid.
    pub(crate) fn ranges(&self, block: Uid) -> impl Iterator<Item = (Uid, Uid)> {
        let at = move |offset: u64| Uid { counter: block.counter + offset, ..block };
        self.0.iter().map(move |(first, last)| (at(*first), at(*last)))
    }
}
