//! Identifiers that need no coordination to be unique.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256};

use crate::text::serde_as_text;

/// Identifies one object for all time. Counting within an origin lets delete marks form ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Uid {
    /// Drawn at random each time an agent starts. Zero is kept for well-known records.
    pub origin: u64,
    pub counter: u64,
}

impl Uid {
    pub const MIN: Self = Self { origin: 0, counter: 0 };
    pub const MAX: Self = Self { origin: u64::MAX, counter: u64::MAX };

    /// The uid as a name, for what has no name of its own.
    pub fn to_name(self) -> crate::Name {
        self.to_string().parse().expect("a uid is a valid name")
    }

    /// The uid that a name spells exactly as it is shown. So `db-1` is only a name.
    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok().filter(|uid: &Self| uid.to_string() == name)
    }

    /// Derives a uid from a digest, so that two agents which write the same record agree on its
    /// uid. Use it only for records that are never deleted.
    pub fn of_digest(digest: &Digest) -> Self {
        Self { origin: ((digest.short() >> 64) as u64).max(1), counter: 1 }
    }

    /// Bytes that sort as the uid does.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.origin) << 64 | u128::from(self.counter)).to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let (halves, _) = bytes.as_chunks();
        Self { origin: u64::from_be_bytes(halves[0]), counter: u64::from_be_bytes(halves[1]) }
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:x}", self.origin, self.counter)
    }
}

impl FromStr for Uid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |digits| u64::from_str_radix(digits, 16).map_err(|_| "not a uid");
        let (origin, counter) = text.split_once('-').ok_or("not a uid")?;
        Ok(Self { origin: number(origin)?, counter: number(counter)? })
    }
}

serde_as_text!(Uid);

/// Identifies an agent: the first 48 bits of its key's digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemberId(pub [u8; 6]);

impl MemberId {
    pub fn of_key(key: &Digest) -> Self {
        Self(std::array::from_fn(|at| key.0[at]))
    }

    pub fn to_u64(self) -> u64 {
        self.0.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for MemberId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

serde_as_text!(MemberId);

/// A SHA-256, written `sha256:HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Hashes the parts with their lengths, so that the same bytes split differently hash
    /// differently.
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The first 128 bits. Use them only where collisions would be accidental, and not forged.
    pub fn short(&self) -> u128 {
        u128::from_be_bytes(std::array::from_fn(|at| self.0[at]))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| "a SHA-256 is 64 hex digits")
    }
}

serde_as_text!(Digest);
