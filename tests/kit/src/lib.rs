//! What the tests of several crates share.

pub mod frozen;
pub mod fuzz;
