//! Why a provider's call did not succeed.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::agent::Fault;
use crate::imports;

/// The outcome of a provider's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did not succeed. The text is shown to users, so it must hold no secret.
///
/// `?` turns a [`Fault`] into [`TryAgain`](Self::TryAgain), which never costs a VM.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The back end cannot honour the spec.
    Invalid(String),
    /// There is no room here now. A VM that has not yet run is removed and placed again.
    NoRoom(String),
    /// The outcome is unknown, or the fault may pass. The agent calls again with back-off.
    TryAgain(String),
    /// The VM cannot run, and trying again would not help.
    Failed(String),
}

/// How long the agent waits after a [`try_again_after`](Error::try_again_after), up to 15 minutes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    /// Before this VM's next step toward the same goal and boot.
    Vm(Duration),
    /// Before any call of this provider, as for a rate limit.
    Backend(Duration),
}

impl Error {
    /// Refuses a field, such as `disk` or `options.kernel`. The user is shown its line.
    pub fn invalid(field: &str, why: impl Display) -> Self {
        Self::Invalid(format!("{field}: {why}"))
    }

    /// Makes a [`NoRoom`](Self::NoRoom).
    pub fn no_room(why: impl Display) -> Self {
        Self::NoRoom(why.to_string())
    }

    /// Makes a [`TryAgain`](Self::TryAgain).
    pub fn try_again(why: impl Display) -> Self {
        Self::TryAgain(why.to_string())
    }

    /// Makes a [`TryAgain`](Self::TryAgain), and tells the agent to wait if this call ends with one.
    /// Running VMs stay `running` meanwhile.
    pub fn try_again_after(delay: Delay, why: impl Display) -> Self {
        imports::retry_after(delay);
        Self::try_again(why)
    }

    /// Makes a [`Failed`](Self::Failed).
    pub fn failed(why: impl Display) -> Self {
        Self::Failed(why.to_string())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(text) | Self::NoRoom(text) | Self::TryAgain(text) | Self::Failed(text)) =
            self;
        f.write_str(text)
    }
}

impl std::error::Error for Error {}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::try_again(fault)
    }
}
