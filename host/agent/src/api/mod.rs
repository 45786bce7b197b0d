//! The HTTP API. Any agent answers any call.

mod accounts;
mod caller;
mod cluster;
mod discard;
mod doctor;
mod events;
mod extract;
mod guard;
mod guests;
mod hosts;
mod loan;
mod metrics;
mod objects;
mod offers;
mod openapi;
mod orchard;
mod page;
mod plugins;
mod policy;
mod precondition;
mod readiness;
mod reply;
mod route;
mod router;
mod seed;
mod state;
mod table;
mod throttle;
mod upgrade;
mod upkeep;
mod vms;

pub(crate) use router::router;
pub(crate) use state::AppState;
