//! Keeps a writer who may not read secrets from learning a stored one by changing its entry.
//!
//! Invariants, for such a writer:
//! - A stored value is kept only in an entry where nothing has changed that could read it.
//! - What it gives is compared with a stored value only if it gave that value too, or in the very
//!   request that overwrites the value. So a stored value faces one guess at most.
//! - A value that it gave never makes a template equal to a member made with another's value.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::document::Invalid;
use crate::secrets::{Holder, REDACTED, Secrets};
use crate::{Digest, Name, VmSpec};

/// The fields that decide neither what a guest runs, nor who can reach it or read its disk. A field
/// that is added later is not among them until it is put here.
pub(crate) const HARMLESS: [&str; 12] = [
    "name",
    "labels",
    "annotations",
    "priority",
    "power",
    "restart",
    "ttl",
    "on_host_lost",
    "at_most_once",
    "cpu",
    "memory",
    "disk",
];

/// The accounts without `connect` that have given all of an entry's secrets, and so know them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Custody {
    /// The digest of the secrets that this record covers. A merge may pair the record with other
    /// secrets, which these accounts never saw.
    of: Digest,
    known_to: BTreeSet<Name>,
    /// The account that first supplied the values, or `None` if they were already stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Name>,
}

/// What a request does with values that differ from the stored ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overwrite {
    /// The request stores the new values.
    Real,
    /// The request only reports what storing the values would do.
    DryRun,
    /// The request is refused, since a VM's secrets cannot change.
    Never,
}

impl VmSpec {
    fn digest_of_secrets(&self) -> Option<Digest> {
        let secrets: Vec<_> = self.secrets().collect();
        (!secrets.is_empty()).then(|| Digest::of(json!(secrets).to_string()))
    }

    fn custody(&self) -> Option<&Custody> {
        self.derived.custody.as_deref().filter(|it| Some(it.of) == self.digest_of_secrets())
    }

    /// Whether the spec has secrets that `account` did not supply.
    pub fn has_secrets_from_others(&self, account: &Name) -> bool {
        self.secrets().next().is_some()
            && !self.custody().is_some_and(|custody| custody.known_to.contains(account))
    }

    /// A salt for the digest that replicas are compared by. Without it, a pool's count of updated
    /// replicas would confirm a guess at the secrets of replicas from an earlier template.
    pub(crate) fn revision_salt(&self) -> u64 {
        let origin = self.custody().and_then(|custody| custody.origin.as_ref());
        origin.map_or(0, |account| (Digest::of(account.as_bytes()).short() >> 64) as u64)
    }
}

/// Fills in the redacted secrets of `new` from `old`, and notes who knows them. `blind` is the
/// writer's account, if that may not read secrets.
pub fn keep_secrets<S: Secrets>(
    new: &mut S,
    old: Option<&S>,
    blind: Option<&Name>,
    overwrite: Overwrite,
) -> Result<(), Invalid> {
    let has_secrets = |holder: &Holder<'_>| holder.vm.secrets().next().is_some();
    let holders: Vec<_> = new.holders().into_iter().filter(has_secrets).collect();
    let mut old = old.filter(|_| !holders.is_empty()).cloned();
    let stored = old.as_mut().map(S::holders).unwrap_or_default();
    for mut holder in holders {
        let same = stored.iter().find(|one| one.member == holder.member && has_secrets(one));
        keep_entry_secrets(&mut holder, same, blind, overwrite)
            .map_err(|fault| fault.under(&holder.within))?;
    }
    Ok(())
}

/// Does the work of [`keep_secrets`] for one VM's entry or template.
fn keep_entry_secrets(
    new: &mut Holder<'_>,
    old: Option<&Holder<'_>>,
    blind: Option<&Name>,
    overwrite: Overwrite,
) -> Result<(), Invalid> {
    let first = |is_redacted: bool| {
        let found = new.vm.secrets().find(|(_, secret)| (secret.0 == REDACTED) == is_redacted);
        found.map(|(key, _)| Vec::from_iter(key.into_iter().map(String::from)))
    };
    let (kept, given) = (first(true), first(false));
    let refuse =
        |key: &[String], cause: String| Err(Invalid::at(key.iter().map(|it| &**it), cause));
    new.vm.fill_redacted(old.map(|old| &*old.vm))?;
    let Some(of) = new.vm.digest_of_secrets() else { return Ok(()) };
    let mut same = old.filter(|old| old.vm.digest_of_secrets() == Some(of));
    if let Some((account, old)) = blind.zip(old) {
        let is_guess = old.vm.has_secrets_from_others(account);
        if let Some(key) = given.as_ref().filter(|_| is_guess) {
            let why = format!(
                "the account {account} did not give the stored secrets, and without the role \
                 connect it cannot compare its own with them"
            );
            if overwrite == Overwrite::Never {
                return refuse(
                    key,
                    format!(
                        "{why}; write \"{REDACTED}\" to keep them, or delete the VM and create it again"
                    ),
                );
            } else if kept.is_some() {
                return refuse(
                    key,
                    format!(
                        "{why}; write \"{REDACTED}\" for all of them, or give every value again"
                    ),
                );
            }
            same = same.filter(|_| overwrite == Overwrite::Real);
        }
        if let Some((key, field)) = kept.as_ref().zip(exposing_change(old, new)) {
            return refuse(
                key,
                format!(
                    "without the role connect, \"{REDACTED}\" does not keep a secret through a \
                     change to `{field}`; give the value again"
                ),
            );
        }
    }
    let mut custody = same.and_then(|old| old.vm.custody().cloned());
    if let Some(account) = blind.filter(|_| kept.is_none()) {
        let origin = same.is_none().then(|| account.clone());
        let custody = custody.get_or_insert(Custody { of, known_to: BTreeSet::new(), origin });
        custody.known_to.insert(account.clone());
    }
    new.vm.derived.custody = custody.map(Box::new);
    Ok(())
}

/// The first field that differs, and could be made to read a secret or to carry it elsewhere.
fn exposing_change(old: &Holder<'_>, new: &Holder<'_>) -> Option<String> {
    if old.host != new.host {
        return Some("host".into());
    }
    let (old, new) = (old.vm.to_written(), new.vm.to_written());
    let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    keys.filter(|key| !HARMLESS.contains(&key.as_str())).find(|key| old[key] != new[key]).cloned()
}
