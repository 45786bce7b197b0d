//! One VM's life on its host, on a made-up clock.
#![expect(clippy::unwrap_used)]

mod adoption;
mod copies;
mod expiry;
mod guest;
mod host;
mod power;
mod provider;
mod resize;
mod restarts;
mod sequences;
mod stored;
