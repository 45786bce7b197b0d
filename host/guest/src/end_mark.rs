//! The mark that follows a script's own output. The end of the stream cannot show that the script
//! is done, since a server that the script left running keeps the stream open.

pub(crate) const END_MARK: &str = "\x1eshoal: end of script\x1e";

/// Removes and returns the bytes of `held` that surely precede the mark, and says whether the mark
/// has arrived. If so, the mark is removed too.
pub(crate) fn take_until_mark(held: &mut Vec<u8>) -> (Vec<u8>, bool) {
    let mark = END_MARK.as_bytes();
    if let Some(at) = held.windows(mark.len()).position(|bytes| bytes == mark) {
        return (held.drain(..at + mark.len()).take(at).collect(), true);
    }
    // The mark may be split between two messages.
    let begun = (1..mark.len()).rfind(|length| held.ends_with(&mark[..*length]));
    (held.drain(..held.len() - begun.unwrap_or(0)).collect(), false)
}
