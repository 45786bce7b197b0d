//! Real agent processes on loopback, driven as users drive them: by the binary and by curl.
#![expect(clippy::unwrap_used)]

mod api;
mod commands;
mod faults;
mod grants;
mod guests;
mod harness;
mod joining;
mod placement;
mod policies;
mod races;
