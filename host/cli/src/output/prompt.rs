//! Asks the person at the terminal before something that cannot be undone.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;

pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal()
}

/// Asks a question, and takes any answer but "y" or "yes" as a no.
pub(crate) fn confirm(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let reply = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&&*reply.trim().to_lowercase()))
}
