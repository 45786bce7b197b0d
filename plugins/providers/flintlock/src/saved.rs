//! Reads a secret as editors and shells save it.

use shoal_sdk::agent::Fault;
use shoal_sdk::agent::secrets::{self, Secret};

/// UTF-8, or UTF-16 with a byte-order mark. A crate for this would add its tables to the plugin.
pub(crate) fn text(name: &str) -> Result<Secret, Fault> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        String::from_utf16(&Vec::from_iter(pairs.iter().copied().map(unit))).ok()
    };
    let text = match &*secrets::bytes(name)? {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    // UTF-16 with no mark passes for UTF-8 that is full of zeros.
    text.filter(|text| !text.contains('\0')).map(Secret::new).ok_or_else(|| {
        Fault::Malformed(format!("secrets.{name} is in an unknown encoding; save it as UTF-8"))
    })
}
