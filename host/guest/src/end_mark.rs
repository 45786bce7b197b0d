//! The mark that follows a script's own output. A server that the script has left running keeps
//! that output open, so its end tells nothing.

pub(crate) const END_MARK: &str = "\x1eshoal: end of script\x1e";

/// Takes from `held` all that is surely before the mark, and the mark too if that has come.
pub(crate) fn take_until_mark(held: &mut Vec<u8>) -> (Vec<u8>, bool) {
    let mark = END_MARK.as_bytes();
    if let Some(at) = held.windows(mark.len()).position(|bytes| bytes == mark) {
        return (held.drain(..at + mark.len()).take(at).collect(), true);
    }
    // The mark may be split between two messages.
    let begun = (1..mark.len()).rfind(|length| held.ends_with(&mark[..*length]));
    (held.drain(..held.len() - begun.unwrap_or(0)).collect(), false)
}
