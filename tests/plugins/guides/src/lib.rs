//! The walk-throughs under `docs/`, as doctests.
#![cfg(doctest)]

#[doc = include_str!("../../../../docs/writing-a-policy.md")]
mod policy {}

#[doc = include_str!("../../../../docs/writing-a-provider.md")]
mod provider {}
