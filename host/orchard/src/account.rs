//! Service accounts and their roles, and the token that makes a context.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use shoal_model::Name;
use shoal_model::account::{Account, Role, Roles};
use shoal_model::document::Invalid;

use crate::Fields;
use crate::fields::without_zero_values;

/// The shoal roles that each Orchard role needs. `compute:write` also grants entry to guests.
const ROLES: [(&str, &[Role]); 5] = [
    ("compute:read", &[Role::Read]),
    ("compute:write", &[Role::Write, Role::Connect]),
    ("compute:connect", &[Role::Connect]),
    ("admin:read", &[Role::Admin]),
    ("admin:write", &[Role::Admin]),
];

const MIN_TOKEN_CHARS: usize = 20;
/// The fewest distinct pairs of adjacent characters, not counting runs like `abcd` or `aaaa`.
/// Random text of `MIN_TOKEN_CHARS` has more, even in hex; a repeated word has fewer.
const MIN_TOKEN_STEPS: usize = 12;

#[derive(Debug)]
pub struct ServiceAccount {
    name: String,
    pub token: String,
    roles: Vec<String>,
}

impl ServiceAccount {
    /// Parses an account as a client sent it. Fails only where Orchard would find the JSON
    /// malformed.
    pub fn read(value: Value) -> Result<Self, Invalid> {
        let mut fields = Fields::of(value)?;
        let (name, token) = (fields.take("name")?, fields.take("token")?);
        Ok(Self { name, token, roles: fields.take("roles")? })
    }

    pub fn name(&self) -> Result<Name, Invalid> {
        match self.name.contains(':') {
            true => Err(Invalid::at(["name"], "could never log in with a `:`; leave that out")),
            false => self.name.parse().map_err(|cause| Invalid::at(["name"], cause)),
        }
    }

    /// Refuses a chosen token that could be guessed, at the port or from its hash in a backup.
    pub fn check_token(&self) -> Result<(), Invalid> {
        let chars: Vec<_> = self.token.chars().map(u32::from).collect();
        let steps: BTreeSet<_> =
            chars.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) > 1).collect();
        if chars.len() >= MIN_TOKEN_CHARS && steps.len() >= MIN_TOKEN_STEPS {
            return Ok(());
        }
        let cause = format!(
            "is too easy to guess; give {MIN_TOKEN_CHARS} or more random characters, as from `openssl rand -hex 16`"
        );
        Err(Invalid::at(["token"], cause))
    }

    /// Whether the requested roles are exactly those shown for `account`, and so ask for no change.
    pub fn repeats_roles_of(&self, account: &Account) -> bool {
        BTreeSet::from_iter(orchard_roles_of(account))
            == self.roles.iter().map(String::as_str).collect()
    }

    /// Maps Orchard's roles to shoal's, refusing any that would grant much more than was asked for.
    pub fn roles(&self) -> Result<Roles, Invalid> {
        let refuse = |cause: String| Invalid::at(["roles"], cause);
        let (known, has) =
            (ROLES.map(|(word, _)| word), |word| self.roles.iter().any(|it| it == word));
        if self.roles.is_empty() || self.roles.iter().any(|role| !known.contains(&&**role)) {
            return Err(refuse(format!("give one or more of {}", known.join(", "))));
        }
        if has("admin:read") && !has("admin:write") {
            return Err(refuse(
                "shoal's admins can write; add admin:write, or drop admin:read".into(),
            ));
        }
        let needed = ROLES.into_iter().filter(|(word, _)| has(word)).flat_map(|(_, roles)| roles);
        Ok(Roles(needed.copied().collect()))
    }
}

/// Returns the Orchard roles to show for an account. Only the first shoal role of each is checked,
/// so that a writer who cannot connect still shows as a writer.
fn orchard_roles_of(account: &Account) -> impl Iterator<Item = &'static str> {
    ROLES.into_iter().filter(|(_, needs)| account.roles.allow(needs[0])).map(|(word, _)| word)
}

pub fn show_account(account: &Account) -> Value {
    without_zero_values(json!({
        "name": account.name,
        "createdAt": account.created_at,
        "token": account.token,
        "roles": Value::from_iter(orchard_roles_of(account)),
    }))
}

/// Builds Orchard's bootstrap token. It holds the cluster's CA in place of one server's
/// certificate, so it works at every agent.
pub fn bootstrap_token(account: &str, token: &str, ca_pem: &str) -> String {
    let parts = [account, token, ca_pem].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    format!("orchard-bootstrap-token-v0.{}", parts.join("."))
}
