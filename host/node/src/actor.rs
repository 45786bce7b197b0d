//! On whose behalf a change is made.

use std::fmt;

use shoal_model::Name;
use shoal_model::account::LOCAL_ACCOUNT;

/// Who asked for a change. Events name the actor, and the rules for secrets depend on its roles.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Actor {
    /// A user's request, with the account that its token belongs to.
    Account(Name),
    /// The agent itself, as when a pool makes a VM.
    Agent,
}

impl Actor {
    pub fn account(&self) -> Option<Name> {
        match self {
            Self::Account(name) => Some(name.clone()),
            Self::Agent => None,
        }
    }

    /// The actor's account, or else the local one, for records that always name an account.
    pub(crate) fn account_or_local(&self) -> Name {
        self.account().unwrap_or_else(|| LOCAL_ACCOUNT.parse().expect("it is a valid name"))
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.account_or_local().fmt(f)
    }
}
