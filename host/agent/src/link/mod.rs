//! This agent's links to its peers. One link serves both sides, whichever of them dialled.

mod lane;
mod links;
mod mux;
mod probe;
mod relay;
mod stream;

pub(crate) use links::Links;
pub(crate) use probe::{Probe, probe};
pub(crate) use relay::StreamRouter;
pub(crate) use stream::Stream;
