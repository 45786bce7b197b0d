//! Where a VM may go, and whether a host takes it. State and time come in as arguments: there is
//! no I/O and no clock here.

mod admission;
mod filter;
mod queue;
mod ranking;
mod report;

pub use admission::{Book, Grant};
pub use filter::{Filtered, Prospect, check_room, check_rules, filter, fits};
pub use queue::{Epoch, Queue, Retry, backoff};
pub use ranking::best_first;
pub use report::Unplaced;
