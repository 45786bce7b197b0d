//! The part of a claim that says how far a resize has come.

use serde::{Deserialize, Serialize};
use shoal_model::{Name, Resources, Sizing};

/// A VM's sizes while a resize is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resize {
    /// What the VM's provider is given in this boot.
    pub current: Resources,
    /// The most that the guest may use. An earlier boot's size counts until this boot is seen to
    /// run.
    pub in_use: Resources,
    pub next: Option<NextSize>,
}

/// A size that the VM's entry asks for, and that no boot has been given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NextSize {
    pub sizing: Sizing,
    pub outlook: ResizeState,
}

/// Whether a host can give a VM the size that is asked for its next boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResizeState {
    /// The host has booked this much for the next boot.
    Booked(Resources),
    /// The host lacks the room, and will book this much once it is free.
    NoRoom(Resources),
    /// Why the VM cannot have that size.
    Refused(String),
    /// Why its provider has not said whether it can.
    Unanswered(String),
}

impl NextSize {
    /// Why the next boot would not get this size, or `None` if the size is booked.
    pub fn obstacle(&self, host: &Name) -> Option<String> {
        match &self.outlook {
            ResizeState::Booked(_) => None,
            ResizeState::NoRoom(_) => Some(format!("{host} has no room for it yet")),
            ResizeState::Refused(cause) | ResizeState::Unanswered(cause) => Some(cause.clone()),
        }
    }
}
