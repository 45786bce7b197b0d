//! How an offer gets from its lender into the borrower's `agent.toml`.

mod install;
mod ticket;

pub use install::Installation;
pub use ticket::Ticket;
pub(crate) use ticket::is_address;
