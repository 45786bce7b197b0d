//! Where a VM may go, and whether a host takes it. State and time come in as arguments: there is
//! no I/O and no clock here.

mod admission;
mod compare;
mod filter;
mod group;
mod line;
mod pool;
mod queue;
mod ranking;
mod report;

pub use admission::{Allocations, Grant, Shortage};
pub use compare::{compare, first_choice, outcomes};
pub use filter::{Filtered, HostCandidate, check_room, check_rules, check_turn, filter, fits};
pub use group::{heed_group, must_be_alone};
pub use line::{Line, Plan, Room, Shape, Waiter};
pub use pool::{Bounds, Health, Removal, Replica, Steps, in_removal_order, plan_pool};
pub use queue::{Epoch, Queue, Retry, Turn};
pub use ranking::best_first;
pub use report::Unplaced;
