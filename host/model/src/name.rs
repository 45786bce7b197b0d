//! Names of VMs, hosts and plugins.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use crate::text::{clip, serde_as_text};
use crate::{Digest, Uid};

const SUFFIX: &str = ".conflict-";
const SUFFIX_DIGITS: usize = 8;

/// A name that cannot be mistaken for a path or a command-line flag.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    pub const MAX_BYTES: usize = 128;

    /// Formats the name as a TOML key, with quotes if it needs them.
    pub fn to_key(&self) -> String {
        if self.contains(['.', ':']) { format!("\"{self}\"") } else { self.to_string() }
    }

    /// What a VM is called while another has this name. A long name is cut to make room.
    pub fn alias(&self, uid: Uid) -> Self {
        let stem = &self[..self.len().min(Self::MAX_BYTES - SUFFIX.len() - SUFFIX_DIGITS)];
        Self(format!("{stem}{SUFFIX}{}", &Digest::of(uid.to_bytes()).hex()[..SUFFIX_DIGITS]).into())
    }

    /// Returns the part before the suffix, if the name has the form of an alias. No VM can be
    /// created with such a name.
    pub fn stem_of_alias(&self) -> Option<Self> {
        let (stem, digits) = self.rsplit_once(SUFFIX)?;
        let is_alias =
            digits.len() == SUFFIX_DIGITS && digits.bytes().all(|c| c.is_ascii_hexdigit());
        is_alias.then(|| Self(stem.into()))
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._:-".contains(c);
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if starts_well && name.len() <= Self::MAX_BYTES && name.chars().all(allowed) {
            return Ok(Self(name.into()));
        }
        Err(format!(
            "{:?} is not a valid name; use up to {} of A-Z a-z 0-9 . _ : - \
             and start with a letter or digit",
            clip(name.to_owned(), 40),
            Self::MAX_BYTES
        ))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Name);
