//! Joins the SDK's types to the generated bindings. No part of this is a stable interface.

pub mod bindings;
pub(crate) mod imports;
mod policy;
mod provider;

use std::marker::PhantomData;
use std::time::Duration;

/// Carries the generated traits, so that a plugin's own type never has them.
pub struct Export<P>(PhantomData<P>);

/// A panic is a bare trap in WebAssembly, so its text is logged first for the agent to quote.
fn report_panics() {
    std::panic::set_hook(Box::new(|panic| crate::error!("{panic}")));
}

/// Rounds up, since zero means "at once" or "forget it".
fn millis(time: Duration) -> u32 {
    u32::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(u32::MAX)
}
