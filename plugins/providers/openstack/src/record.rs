//! What is remembered about a VM that Nova cannot tell. A VM that is adopted starts with none.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{context, notes};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::api::Api;
use crate::session::Session;

const KEY: &str = "server";
/// How long a create whose reply was lost may still take effect: twice Nova's own RPC timeout.
pub(crate) const DOUBT: Duration = Duration::from_secs(120);

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Record {
    project: String,
    region: Option<String>,
    pub(crate) server_id: Option<String>,
    /// When a create was sent whose outcome is not known.
    pub(crate) unanswered_ms: Option<u64>,
    /// When Nova was last asked to change the server.
    pub(crate) acted_ms: u64,
    pub(crate) deleted_ms: Option<u64>,
    /// The last value of `vm.boot` that Nova has taken on.
    pub(crate) boot: u32,
    /// The value for which a start was sent, whether or not Nova got it.
    pub(crate) starting: Option<u32>,
    /// Whether it was last seen running, and so is in no hurry.
    pub(crate) is_settled: bool,
    /// Why `boot` came to nothing. It outlives the server that showed it.
    pub(crate) failure: Option<Failure>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) enum Failure {
    NoRoom(String),
    Failed(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoRoom(cause) => Self::NoRoom(cause),
            Failure::Failed(cause) => Self::Failed(cause),
        }
    }
}

impl Record {
    pub(crate) fn load(api: &Api, vm: &Vm) -> Result<Self> {
        let Session { project, region, .. } = api.session();
        // A cloud with one region needs none named.
        let is_here = |record: &Self| {
            record.project == project
                && record.region.as_ref().zip(region.as_ref()).is_none_or(|(a, b)| a == b)
        };
        match notes::get::<Self>(vm, KEY)? {
            Some(record) if is_here(&record) => Ok(record),
            // From another project or region, the server would seem to have gone.
            Some(record) if record.server_id.is_some() || record.is_in_doubt() => {
                Err(Error::try_again(format!(
                    "the server is in the project {}{}, and this remote now leads elsewhere; put that back",
                    record.project,
                    record.region.map(|region| format!(" in {region}")).unwrap_or_default()
                )))
            }
            _ => Ok(Self { project, region, boot: vm.boot, ..Self::default() }),
        }
    }

    /// Makes a change, and returns once it is on disk.
    pub(crate) fn update(&mut self, vm: &Vm, change: impl FnOnce(&mut Self)) -> Result<()> {
        let before = self.clone();
        change(self);
        if *self != before {
            notes::set(vm, KEY, self)?;
        }
        Ok(())
    }

    /// Call it after a request to change the server, whatever the outcome.
    pub(crate) fn acted(&mut self, vm: &Vm, change: impl FnOnce(&mut Self)) -> Result<()> {
        self.update(vm, |record| {
            (record.acted_ms, record.is_settled) = (context::now_ms(), false);
            change(record);
        })
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.unanswered_ms.is_some_and(|sent| since(sent) < DOUBT)
    }
}

/// If the clock has been set far back, this is long too, so that nothing waits for it to catch up.
pub(crate) fn since(time_ms: u64) -> Duration {
    Duration::from_millis(context::now_ms().abs_diff(time_ms))
}
