//! Sizes and counts as users write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

/// Far above any machine, and low enough that sums and byte counts cannot overflow.
const MAX: u64 = 1 << 40;
/// The smallest number taken as MiB without a unit. A smaller one was most likely meant as GiB.
const MIN_BARE_MIB: u64 = 128;
const UNITS: [(&str, f64); 5] =
    [("k", 1.0 / 1024.0), ("m", 1.0), ("g", 1024.0), ("t", 1_048_576.0), ("p", 1_073_741_824.0)];

/// An amount of disk or memory, with a unit. Every unit is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub mib: u64,
}

/// A [`Size`] that may also be a bare number of MiB. It is always stored and printed with its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Memory(pub Size);

/// A whole number, quoted or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count(pub u64);

/// A cost per hour, quoted or not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Price(pub f64);

impl FromStr for Price {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_sound = |price: &f64| price.is_sign_positive() && *price <= MAX as f64;
        let price = text.trim().parse().ok().filter(is_sound);
        price.map(Self).ok_or_else(|| format!("{text:?} is not a price; write it like 0.02"))
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let malformed = || format!("{text:?} is not a size; write it like 512MiB or 8GiB");
        let number: f64 = text[..digits].parse().map_err(|_| malformed())?;
        let unit = text[digits..].trim_start().to_ascii_lowercase();
        if unit.is_empty() {
            return Err(format!("{text} needs a unit, as in \"{text}GiB\""));
        }
        let (_, scale) = UNITS
            .iter()
            .find(|(prefix, _)| matches!(unit.strip_prefix(prefix), Some("" | "b" | "i" | "ib")))
            .ok_or_else(malformed)?;
        let mib = number * scale;
        if mib > MAX as f64 || (mib > 0.0 && mib < 1.0) {
            return Err(format!("{text} is out of range; sizes run from 1MiB to 1024PiB"));
        }
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "checked above"
        )]
        Ok(Self { mib: mib.ceil() as u64 })
    }
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Count>() {
            Ok(Count(number @ 1..MIN_BARE_MIB)) => {
                Err(format!("{number} needs a unit, as in \"{number}GiB\" or \"{number}MiB\""))
            }
            Ok(Count(mib)) => Ok(Self(Size { mib })),
            Err(_) => text.parse().map(Self),
        }
    }
}

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| *number <= MAX);
        number.map(Self).ok_or_else(|| format!("{text:?} is not a whole number from 0 to {MAX}"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mib {
            0 => f.write_str("0MiB"),
            mib if mib % (1 << 20) == 0 => write!(f, "{}TiB", mib >> 20),
            mib if mib % (1 << 10) == 0 => write!(f, "{}GiB", mib >> 10),
            mib => write!(f, "{mib}MiB"),
        }
    }
}

impl Serialize for Size {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads a number or a string by its text, so that quotes make no difference.
pub(crate) fn lenient<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    struct Text;

    impl de::Visitor<'_> for Text {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a number or text")
        }
        fn visit_str<E>(self, text: &str) -> Result<String, E> {
            Ok(text.trim().to_owned())
        }
        fn visit_u64<E>(self, number: u64) -> Result<String, E> {
            Ok(number.to_string())
        }
        fn visit_i64<E>(self, number: i64) -> Result<String, E> {
            Ok(number.to_string())
        }
        fn visit_f64<E>(self, number: f64) -> Result<String, E> {
            Ok(number.to_string())
        }
    }

    deserializer.deserialize_any(Text)?.parse().map_err(de::Error::custom)
}

macro_rules! deserialize_leniently {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                lenient(deserializer)
            }
        }
    )*};
}
deserialize_leniently!(Size, Memory, Count, Price);
