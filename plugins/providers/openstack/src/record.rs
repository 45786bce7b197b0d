//! What is remembered about a VM that Nova cannot tell. A VM that is adopted starts with none.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{context, notes};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::OpenStack;
use crate::api::Api;
use crate::session::Session;
use crate::supplies::ADDRESS;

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
    /// The value of `vm.boot` for which a start was sent, whether or not Nova got it.
    pub(crate) starting: Option<u32>,
    /// Whether the server was last seen running, and so can be polled less often.
    pub(crate) is_settled: bool,
    /// Why `boot` failed. This is kept after the failed server is deleted.
    pub(crate) failure: Option<Failure>,
    /// When the volume or server that is being built was asked for, or first seen.
    pub(crate) began_ms: Option<u64>,
    /// Whether the cloud may have volumes of this VM, and a floating address.
    pub(crate) has_volumes: bool,
    pub(crate) has_address: bool,
    /// The volumes that the server had when it was last seen at rest.
    pub(crate) volume_ids: Vec<String>,
    /// Whether the address has been bound to the server.
    pub(crate) is_associated: bool,
    /// The slot of a volume or address that was asked for and has not been seen, and when.
    pub(crate) unanswered_supply: Option<(String, u64)>,
    /// Whether the guest ran while its address could not be bound, which `vm.has_run` does not show.
    pub(crate) has_been_up: bool,
    /// The last request of a resize that was accepted, until it has taken effect.
    pub(crate) resizing: Option<String>,
    /// The boot for which the cloud refused a larger disk, and the message to show.
    pub(crate) disk_refusal: Option<(u32, String)>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) enum Failure {
    NoRoom(String),
    Failed(String),
    Invalid(String),
}

impl Failure {
    /// The failure for a final error, or `None` for an error that may be temporary.
    pub(crate) fn of(error: &Error) -> Option<Self> {
        match error.clone() {
            Error::NoRoom(cause) => Some(Self::NoRoom(cause)),
            Error::Failed(cause) => Some(Self::Failed(cause)),
            Error::Invalid(cause) => Some(Self::Invalid(cause)),
            _ => None,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoRoom(cause) => Self::NoRoom(cause),
            Failure::Failed(cause) => Self::Failed(cause),
            Failure::Invalid(cause) => Self::Invalid(cause),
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
            Some(record)
                if record.server_id.is_some() || record.is_in_doubt() || record.has_supplies() =>
            {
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

    /// Makes a change, and notes that Nova was just asked to change the server. Call it after each
    /// such request, whatever the outcome.
    pub(crate) fn acted(&mut self, vm: &Vm, change: impl FnOnce(&mut Self)) -> Result<()> {
        self.update(vm, |record| {
            (record.acted_ms, record.is_settled) = (context::now_ms(), false);
            change(record);
        })
    }

    pub(crate) fn has_supplies(&self) -> bool {
        self.has_volumes || self.has_address
    }

    pub(crate) fn expect_supply(&mut self, slot: &str) {
        *(if slot == ADDRESS { &mut self.has_address } else { &mut self.has_volumes }) = true;
    }

    /// Notes that the volume or address in `slot` exists. Call it for each one that a list shows.
    pub(crate) fn saw(&mut self, vm: &Vm, slot: &str) -> Result<()> {
        self.update(vm, |record| {
            record.expect_supply(slot);
            record.began_ms.get_or_insert_with(context::now_ms);
            record.unanswered_supply.take_if(|(asked, _)| asked == slot);
        })
    }

    pub(crate) fn awaits_supply(&self) -> bool {
        self.unanswered_supply.as_ref().is_some_and(|(_, sent)| since(*sent) < DOUBT)
    }

    pub(crate) fn is_overdue(&self, settings: &OpenStack) -> bool {
        self.began_ms.is_some_and(|began| since(began) > settings.build_timeout())
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.unanswered_ms.is_some_and(|sent| since(sent) < DOUBT)
    }
}

/// The time since `time_ms`. A clock that was set far back also gives a long time, so that nothing
/// waits for the clock to catch up.
pub(crate) fn since(time_ms: u64) -> Duration {
    Duration::from_millis(context::now_ms().abs_diff(time_ms))
}
