//! Who may call the API, and for what.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::life::Ttl;
use crate::{Name, Timestamp, Uid};

/// What a change is recorded under when it was made with an agent's own `local.token`.
pub const LOCAL_ACCOUNT: &str = "local";

/// A level of access that an account may be given.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Sees everything but accounts, secrets and guests' output.
    Read,
    /// Also changes VMs, pools, tasks and images.
    Write,
    /// Also reads secrets and logs, and enters guests.
    Connect,
    /// Does everything.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The roles of one account, of which there is at least one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Roles(#[schemars(with = "Vec<Role>")] pub BTreeSet<Role>);

impl Roles {
    pub fn admin() -> Self {
        Self([Role::Admin].into())
    }

    /// Whether these roles permit a call that needs `needed`. Every role includes `read`.
    pub fn allow(&self, needed: Role) -> bool {
        self.0.iter().any(|role| [needed, Role::Admin].contains(role) || needed == Role::Read)
    }
}

impl fmt::Display for Roles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Role::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl<'de> Deserialize<'de> for Roles {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let words = Vec::<Role>::deserialize(deserializer)?;
        match words.is_empty() {
            true => Err(serde::de::Error::custom("give one of read, write, connect and admin")),
            false => Ok(Self(words.into_iter().collect())),
        }
    }
}

/// What is asked of a new token. A rotation keeps what it leaves out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AccountRequest {
    pub name: Option<Name>,
    pub roles: Option<Roles>,
    /// How long the token lasts. With neither this nor `expires_at`, it lasts until it is deleted.
    pub ttl: Option<Ttl>,
    pub expires_at: Option<Timestamp>,
}

/// A named caller of the API, with its roles and its present token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub kind: String,
    pub name: Name,
    pub roles: Roles,
    pub expires_at: Option<Timestamp>,
    pub uid: Uid,
    /// How many tokens the account has had.
    pub generation: u64,
    /// When the account's present token was issued.
    pub created_at: Timestamp,
    pub status: AccountStatus,
    /// The token itself. It is only in the reply that issues it, since the cluster keeps just its
    /// hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

/// Whether an account's token has expired, and who issued it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AccountStatus {
    pub expired: bool,
    pub created_by: Option<Name>,
}
