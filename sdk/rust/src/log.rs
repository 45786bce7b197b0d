//! Messages for people, usually written with [`info!`](crate::info) and its kin.
//!
//! A policy's lines are kept with its decision, and a provider's go to the agent's log. Long lines
//! are cut, and a call's lines past the first 100 are dropped.

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// Of use when looking for a fault.
    Debug,
    /// Ordinary progress.
    Info,
    /// Something is wrong, and the plugin goes on.
    Warn,
    /// Something failed. The last one is quoted if the plugin then crashes.
    Error,
}

/// Writes one line.
pub fn write(level: Level, message: &str) {
    crate::imports::log(level, message);
}

/// Logs a line at [`Level::Debug`], with the arguments of [`format!`].
#[macro_export]
macro_rules! debug {
    ($($argument:tt)+) => {
        $crate::log::write($crate::log::Level::Debug, &::std::format!($($argument)+))
    };
}

/// Logs a line at [`Level::Info`], with the arguments of [`format!`].
#[macro_export]
macro_rules! info {
    ($($argument:tt)+) => {
        $crate::log::write($crate::log::Level::Info, &::std::format!($($argument)+))
    };
}

/// Logs a line at [`Level::Warn`], with the arguments of [`format!`].
#[macro_export]
macro_rules! warn {
    ($($argument:tt)+) => {
        $crate::log::write($crate::log::Level::Warn, &::std::format!($($argument)+))
    };
}

/// Logs a line at [`Level::Error`], with the arguments of [`format!`].
#[macro_export]
macro_rules! error {
    ($($argument:tt)+) => {
        $crate::log::write($crate::log::Level::Error, &::std::format!($($argument)+))
    };
}
