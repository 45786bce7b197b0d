//! Every queued VM that waits for room, whichever agent places it, and the room that is theirs.
//!
//! Placers do not talk to each other. Each works out from the ledger what the VMs ahead of its own
//! will take, and leaves that alone. A VM that fits nowhere yet has one host emptied for it, so
//! small VMs cannot starve it and it blocks no other host.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use shoal_model::{MemberId, Name, Resources, Uid, Want};

use crate::Turn;
use crate::filter::lacking;
use crate::ranking::tie_break;

/// With [`PLANNED_VMS`], this bounds the cost of one decision. No room is kept for VMs beyond them.
const PLANNED_SHAPES: usize = 64;
const PLANNED_VMS: usize = 1024;

/// What interchangeable queued VMs share. If the first VM of a shape does not fit, no later one
/// does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub placer: MemberId,
    pub wants: Arc<[Want]>,
}

/// A queued VM's place in the line, and the room that it waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    pub turn: Turn,
    pub shape: Shape,
    /// The host to empty for this VM. By default, the host where the VM is nearest to fitting.
    pub reserves: Option<Name>,
}

/// The capacity of a host that is in sight, and how much of it is used.
#[derive(Clone, Debug)]
pub struct Room<'a> {
    pub capacity: &'a Resources,
    pub used: Resources,
}

/// The room that is kept for queued VMs.
#[derive(Debug, Default)]
pub struct Plan {
    /// For each host, what later VMs must count as used.
    pub aside: BTreeMap<Name, Resources>,
    /// Each VM that fits nowhere yet, and the host that is being emptied for it.
    pub reservations: Vec<(Uid, Name)>,
}

/// The queued VMs of all placers, in order, which decides whom free room is kept for.
#[derive(Clone, Debug, Default)]
pub struct Line {
    waiters: HashMap<Uid, Waiter>,
    shapes: BTreeMap<Shape, BTreeMap<Turn, Option<Name>>>,
    /// The turn of the first VM of each shape.
    heads: BTreeMap<Turn, Shape>,
}

impl Line {
    /// Sets or clears a VM's place in the line. Returns whether the VM gave up an earlier place.
    pub fn put(&mut self, uid: Uid, waiter: Option<Waiter>) -> bool {
        if self.waiters.get(&uid) == waiter.as_ref() {
            return false;
        }
        let had_place = self.waiters.contains_key(&uid);
        if let Some(Waiter { turn, shape, .. }) = self.waiters.remove(&uid) {
            self.edit(shape, |alike| drop(alike.remove(&turn)));
        }
        if let Some(waiter) = waiter {
            let Waiter { turn, shape, reserves } = waiter.clone();
            self.edit(shape, |alike| drop(alike.insert(turn, reserves)));
            self.waiters.insert(uid, waiter);
        }
        had_place
    }

    fn edit(&mut self, shape: Shape, change: impl FnOnce(&mut BTreeMap<Turn, Option<Name>>)) {
        let alike = self.shapes.entry(shape.clone()).or_default();
        if let Some(head) = alike.keys().next() {
            self.heads.remove(head);
        }
        change(alike);
        match alike.keys().next() {
            Some(head) => drop(self.heads.insert(*head, shape)),
            None => drop(self.shapes.remove(&shape)),
        }
    }

    /// Gives out room, in turn, to the VMs in `turns` whose placers are active.
    pub fn plan<'a>(
        &self,
        turns: impl RangeBounds<Turn> + Clone,
        is_active: impl Fn(MemberId) -> bool,
        room: impl Fn(&Name) -> Option<Room<'a>>,
    ) -> Plan {
        let heads = self.heads.range(turns.clone()).filter(|(_, shape)| is_active(shape.placer));
        let mut next: BTreeMap<_, _> = heads.take(PLANNED_SHAPES).collect();
        let mut plan = Plan::default();
        for _ in 0..PLANNED_VMS {
            let Some((turn, shape)) = next.pop_first() else { break };
            let (alike, mut nearest) = (&self.shapes[shape], None);
            for (host, size) in Want::each(&shape.wants) {
                let Some(Room { capacity, mut used }) = room(host) else { continue };
                used += plan.aside.get(host).unwrap_or(&Resources::default());
                let Some(missing) = shortfall(capacity, &used, size) else { continue };
                let is_chosen = alike[turn].as_ref() == Some(host);
                let rank = (missing > 0, !is_chosen, missing, tie_break(turn.uid, host));
                if nearest.as_ref().is_none_or(|(best, _, _)| rank < *best) {
                    nearest = Some((rank, host, size));
                }
                if missing == 0 {
                    break;
                }
            }
            let Some(((must_wait, ..), host, size)) = nearest else { continue };
            *plan.aside.entry(host.clone()).or_default() += size;
            if must_wait {
                plan.reservations.push((turn.uid, host.clone()));
            } else {
                let behind = alike.range((Bound::Excluded(turn), Bound::Unbounded)).next();
                next.extend(
                    behind.map(|(turn, _)| (turn, shape)).filter(|(t, _)| turns.contains(t)),
                );
            }
        }
        plan
    }
}

/// The thousandths of the VM that do not fit yet, by its scarcest resource. None if it never can.
fn shortfall(capacity: &Resources, used: &Resources, size: &Resources) -> Option<u64> {
    if lacking(capacity, &Resources::default(), size).next().is_some() {
        return None;
    }
    let shares = lacking(capacity, used, size).map(|(name, count)| {
        let missing = used.get(name).saturating_add(count) - capacity.get(name);
        missing.saturating_mul(1000).div_ceil(count)
    });
    Some(shares.max().unwrap_or(0))
}
