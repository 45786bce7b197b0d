//! One agent's view of its peers, on a made-up clock.
#![expect(clippy::unwrap_used)]

mod agent;
mod catch_up;
mod keepers;
mod loss;
mod probes;
mod quorum;
