//! This agent's links to its peers. One link serves both sides, whichever of them dialled.

mod knock;
mod lane;
mod links;
mod mux;
mod relay;
mod stream;

pub(crate) use knock::{Probe, knock};
pub(crate) use links::Links;
pub(crate) use relay::StreamRouter;
pub(crate) use stream::Stream;
