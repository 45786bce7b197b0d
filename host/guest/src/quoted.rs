//! Errors that quote a guest.
//!
//! A guest has its secrets and can say anything, so its words are only for those who may enter it.
//! Invariant: such an error displays without them, so that a status or an event is safe by default.

/// A failure with the guest's own words in it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{public}")]
pub struct Quoted {
    public: String,
    full: String,
}

impl Quoted {
    /// `public` is all that any reader may know, and `full` says the same with the guest's words.
    pub fn new(public: impl Into<String>, full: impl Into<String>) -> Self {
        Self { public: public.into(), full: full.into() }
    }

    /// Makes an error whose full form is `public`, a colon, and the guest's `words`.
    pub fn after(public: &str, words: impl std::fmt::Display) -> Self {
        Self::new(public, format!("{public}: {words}"))
    }

    /// A copy of any error, in both of its forms.
    pub(crate) fn copy_of(error: &anyhow::Error) -> Self {
        Self::new(format!("{error:#}"), in_full(error))
    }
}

/// An error and its causes with the guest's words, for a session or the script's log.
pub fn in_full(error: &anyhow::Error) -> String {
    let each = error.chain().map(|cause| {
        cause.downcast_ref::<Quoted>().map_or_else(|| cause.to_string(), |it| it.full.clone())
    });
    Vec::from_iter(each).join(": ")
}

/// An error and its causes for any reader. If words were left out, it names the command that shows them.
pub fn for_readers(error: &anyhow::Error, command: &str) -> String {
    let public = format!("{error:#}");
    match public == in_full(error) {
        true => public,
        false => format!("{public}; `{command}` shows more"),
    }
}
