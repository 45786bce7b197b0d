//! Real nodes on a paused clock, with stand-ins for their network, disks, plugins and processes.
//!
//! [`Sim`] is a cluster that a test drives. [`run_seed`] drives one with a workload and faults made
//! from a seed. In both, a judge that sees what really runs checks the guarantees throughout.

mod agent;
mod client;
mod cluster;
mod crowd;
mod determinism;
mod editors;
mod evidence;
mod faults;
mod fleets;
mod judge;
mod operator;
mod owners;
mod seed;
mod trace;
mod upkeep;
mod workload;
mod world;

pub use agent::{Agent, HostPlan};
pub use client::vm;
pub use cluster::Sim;
pub use crowd::run_crowd;
pub use determinism::story;
pub use evidence::follow;
pub use seed::{Report, must_occur, run_seed};
pub use world::backend::BackendHealth;
pub use world::flaw::Flaw;
pub use world::network::MessageFaults;

use std::time::Duration;

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}

fn pick<const N: usize>(all: [&'static str; N]) -> &'static str {
    all[fastrand::usize(..N)]
}

/// Sleeps for some number of milliseconds up to `longest`.
async fn sleep_up_to_ms(longest: u64) {
    match fastrand::u64(..=longest) {
        0 => {}
        millis => tokio::time::sleep(Duration::from_millis(millis)).await,
    }
}
