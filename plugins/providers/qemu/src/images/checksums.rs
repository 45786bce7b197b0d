//! Finds an image's sum in a checksum file.
//!
//! Lines that hold no SHA-256 or SHA-512 are passed over, so comments and a signature do no harm.

use super::remote::is_digest;

/// Words that stand in a moving name where the list has a version.
const MOVING_WORDS: [&str; 2] = ["latest", "current"];
const SEPARATORS: [char; 3] = ['-', '.', '_'];
const NAMES_SHOWN: usize = 3;

struct Entry<'a> {
    digest: String,
    /// Empty if the line has only the sum.
    path: &'a str,
}

impl<'a> Entry<'a> {
    /// Reads `HEX  NAME`, `HEX *NAME`, `SHA256 (NAME) = HEX`, `NAME HEX` or just `HEX`.
    fn parse(line: &'a str) -> Option<Self> {
        let line = line.trim().trim_start_matches(['\u{feff}', '\\']);
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (digest, path) = match line.rsplit_once(|c: char| c == '=' || c.is_whitespace()) {
            _ if line.starts_with('#') => return None,
            _ if is_digest(first) => (first, rest),
            Some((before, last)) if is_digest(last) => (last, name_before(before, last)?),
            _ => return None,
        };
        let path = path.trim().trim_start_matches('*').trim_start_matches("./");
        // `sha256sum` calls its standard input `-`, which names no file.
        Some(Self {
            digest: digest.to_ascii_lowercase(),
            path: if path == "-" { "" } else { path },
        })
    }

    fn name(&self) -> &'a str {
        self.path.rsplit(['/', '\\']).next().unwrap_or_default()
    }
}

/// The file name before a sum. `None` for another kind of sum that is as long, such as SHA-3 or
/// BLAKE2.
fn name_before<'a>(before: &'a str, digest: &str) -> Option<&'a str> {
    let before = before.trim_end_matches([' ', '\t', '=', ':']);
    let Some((tag, name)) = before.strip_suffix(')').and_then(|rest| rest.split_once('(')) else {
        return Some(before);
    };
    let bits = digest.len() * 4;
    let tags = [format!("SHA{bits}"), format!("SHA-{bits}"), format!("SHA2-{bits}")];
    tags.contains(&tag.trim().to_ascii_uppercase()).then_some(name)
}

/// The sum of the image at `path`, in the list that is named `list_name`. The error reads as the
/// rest of a sentence that begins with the list.
pub(super) fn find(list: &str, list_name: &str, path: &str) -> Result<String, String> {
    let entries: Vec<_> = list.split(['\n', '\r']).filter_map(Entry::parse).collect();
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_its_own_list = list_name.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    // From the surest match to the least sure. The first that finds anything decides.
    let rules: [&dyn Fn(&Entry) -> bool; 6] = [
        &|entry| entry.path != name && path.ends_with(&format!("/{}", entry.path)),
        &|entry| entry.path == name,
        &|entry| entry.name() == name,
        &|entry| is_version_of(name, entry.name()),
        &|_| is_its_own_list,
        &|entry| entry.path.is_empty() && entries.iter().all(|other| other.path.is_empty()),
    ];
    let matching =
        |rule: &dyn Fn(&Entry) -> bool| Vec::from_iter(entries.iter().filter(|it| rule(it)));
    let Some(mut found) = rules.into_iter().map(matching).find(|found| !found.is_empty()) else {
        return Err(explain_no_match(list, entries, name));
    };
    // If both a SHA-256 and a SHA-512 match, use the SHA-256.
    found.sort_by_key(|entry| entry.digest.len());
    let best = &found[0].digest;
    match found.iter().any(|other| other.digest.len() == best.len() && other.digest != *best) {
        true => Err(format!(
            "has several sums that could be for {name} ({}); use the URL of one, or give its sum",
            format_names(found.iter().copied())
        )),
        false => Ok(best.clone()),
    }
}

/// Whether `listed` is `moving` with a version in place of its `latest` or `current`. A version
/// begins with a number, so that `os-latest` is never taken for `os-minimal-9`.
fn is_version_of(moving: &str, listed: &str) -> bool {
    let (moving, listed) = (moving.to_ascii_lowercase(), listed.to_ascii_lowercase());
    MOVING_WORDS.iter().filter_map(|word| moving.split_once(word)).any(|(before, after)| {
        let rest = listed.strip_prefix(before.trim_end_matches(SEPARATORS));
        rest.and_then(|rest| rest.strip_suffix(after)).is_some_and(|version| {
            let number = version.strip_prefix(SEPARATORS).unwrap_or_default();
            let number = number.trim_start_matches("snapshot").trim_start_matches("build");
            version.is_empty() || number.starts_with(|c: char| c.is_ascii_digit())
        })
    })
}

fn explain_no_match(list: &str, mut entries: Vec<Entry>, name: &str) -> String {
    if list.trim_start().starts_with('<') {
        return "is a web page, not a list of checksums; check `#checksums=`".into();
    }
    if entries.is_empty() {
        return "has no SHA-256 or SHA-512 sums, the only kinds that are checked; check `#checksums=`".into();
    }
    let shared =
        |entry: &Entry| entry.name().bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
    entries.sort_by_key(|entry| std::cmp::Reverse(shared(entry)));
    let bits = entries[0].digest.len() * 4;
    format!(
        "has no SHA-{bits} for {name}, but has {}; check both names",
        format_names(entries.iter())
    )
}

fn format_names<'a>(entries: impl ExactSizeIterator<Item = &'a Entry<'a>>) -> String {
    let more = if entries.len() > NAMES_SHOWN { " and more" } else { "" };
    let shown = entries.take(NAMES_SHOWN).map(|entry| format!("\"{:.100}\"", entry.path));
    Vec::from_iter(shown).join(", ") + more
}
