//! Which names a plugin may have.

use anyhow::{Result, ensure};

use crate::{Language, rust};

/// The agent's limit for any name.
const MAX_BYTES: usize = 128;

/// Keywords, the compiler's own crates, and folders that cargo makes beside its output.
const RUST_RESERVED: &str = "abstract as async await become box break const continue crate do dyn \
    else enum extern false final fn for gen if impl in let loop macro match mod move mut override \
    priv pub ref return self static struct super trait true try type typeof unsafe unsized use \
    virtual where while yield alloc core proc_macro std test build deps examples incremental";

/// Parts of a module's path that mean something to Go, or that it refuses for Windows' sake.
const GO_RESERVED: &str = "internal vendor aux con nul prn";

/// Checks the name in a project's manifest, which becomes a file's name and the policy's.
pub(crate) fn check_existing(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._:-".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_BYTES
            && name.chars().all(allowed),
        "{name:?} cannot name a plugin; use up to {MAX_BYTES} of A-Z a-z 0-9 . _ : - \
         and start with a letter or digit"
    );
    Ok(())
}

/// Checks that a new project's name is one that shoal and every language accept unchanged.
pub(crate) fn check_new(name: &str, language: Language) -> Result<()> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.ends_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_BYTES
            && name.chars().all(allowed),
        "{name:?} cannot name a plugin; use up to {MAX_BYTES} of a-z 0-9 _ -, start with a letter \
         and end with a letter or digit, as in `one-rack`"
    );
    let identifier = name.replace('-', "_");
    let is_in = |words: &str| words.split_whitespace().any(|word| word == identifier);
    let is_numbered = |stem| name.strip_prefix(stem).is_some_and(|n| n.parse::<u64>().is_ok());
    let (is_reserved, is_dependency) = match language {
        Language::Rust => (
            is_in(RUST_RESERVED),
            rust::dependencies()?.iter().any(|other| other.replace('-', "_") == identifier),
        ),
        Language::Go => {
            (is_in(GO_RESERVED) || ["v", "com", "lpt"].into_iter().any(is_numbered), false)
        }
        Language::Python => (false, is_in("shoal_sdk")),
    };
    let advice = format!("choose another name, such as `my-{name}`");
    ensure!(!is_reserved, "`{name}` is reserved in {language}; {advice}");
    ensure!(!is_dependency, "`{name}` is one of the plugin's dependencies; {advice}");
    Ok(())
}
