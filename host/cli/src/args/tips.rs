//! Tips for slips in the command line that clap cannot guess at.

use clap::error::{ContextKind, ContextValue};

/// Adds a tip to `error`, if one applies. `words` are the arguments after the program's name.
pub(super) fn with_tip(mut error: clap::Error, words: &[String]) -> clap::Error {
    let words = Vec::from_iter(words.iter().map(String::as_str));
    if let Some(tip) =
        find_tip(skip_global_options(&words), error.kind()).filter(|_| error.use_stderr())
    {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// Skips the global options that come first, each of which takes a value.
fn skip_global_options<'a>(words: &'a [&'a str]) -> &'a [&'a str] {
    let lacks_value = |flag: &str| flag == "-o" || (flag.starts_with("--") && !flag.contains('='));
    match words {
        [flag, _, rest @ ..] if lacks_value(flag) => skip_global_options(rest),
        [flag, rest @ ..] if flag.starts_with('-') => skip_global_options(rest),
        _ => words,
    }
}

fn find_tip(words: &[&str], fault: clap::error::ErrorKind) -> Option<String> {
    let is_bad_value = fault == clap::error::ErrorKind::InvalidValue;
    let is_file = |word: &str| std::path::Path::new(word).is_file();
    Some(match words {
        ["delete", "--dry-run" | "--force", rest @ ..] => {
            find_tip(&[&["delete"], rest].concat(), fault)?
        }
        ["delete", file, ..] if is_bad_value && is_file(file) => {
            "a manifest takes -f: `shoal delete -f FILE`".into()
        }
        [verb @ ("cordon" | "uncordon" | "drain" | "forget"), ..] => {
            format!("it is `shoal host {verb} NAME`")
        }
        ["rollback", ..] => "it is `shoal policy rollback`".into(),
        ["policy", "rollback", number] if number.parse::<u64>().is_ok() => {
            format!("it is `shoal policy rollback --to {number}`")
        }
        ["delete", "-f", _, word, ..] if !word.starts_with('-') => {
            "give -f before each file, and no kind".into()
        }
        ["delete", kind, _, ..] if *kind != "-f" && words.contains(&"-f") => {
            "-f names a manifest; --force has no short form".into()
        }
        [verb @ ("delete" | "describe"), name] if is_bad_value && !name.starts_with('-') => {
            format!("the kind comes first, as in `shoal {verb} vm NAME`")
        }
        [verb @ ("explain" | "logs" | "ssh" | "exec" | "start" | "stop"), "vm", _, ..] => {
            format!("it takes no kind: `shoal {verb} NAME`")
        }
        ["scale", ..] => "it is like `shoal scale runners 6`".into(),
        _ => return None,
    })
}
