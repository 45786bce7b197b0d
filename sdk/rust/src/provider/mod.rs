//! Providers: start and remove VMs on one back end.
//!
//! Every call runs in a fresh instance and may be repeated, so look at what exists, do the next
//! thing that is missing, and return. Leave anything slow to a [`Job`](crate::agent::Job).

mod byte_size;
mod cloud_init;
mod error;
mod guest;
mod host_name;
mod images;
mod inventory;
mod report;
mod spec;
mod vm;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use byte_size::ByteSize;
pub use cloud_init::CloudInit;
pub use error::{Delay, Error, Result};
pub use guest::{Chunk, Guest, Invocation, Route, Target};
pub use images::{CacheEntry, ImageCache, Images, Progress};
pub use inventory::{Amount, Description, Owned};
pub use report::{Report, State};
pub use spec::{HostDir, Login};
pub use vm::{Goal, Vm};

/// A back end. The type is deserialized from the provider's `settings` for each call.
pub trait Provider: DeserializeOwned {
    /// Refuses settings that parse and make no sense. Name the setting, and say what would do.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Describes the provider. An error means that it is not ready, and says how to mend that.
    fn describe(&self) -> Result<Description>;

    /// Checks a spec, and returns what it costs beyond its size. It must change nothing, and be
    /// quick, since every placement waits for it.
    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>>;

    /// Moves the VM one step toward its goal. Only one call for a VM is in flight at a time.
    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report>;

    /// Lists the VMs that it made for this host and still has, each with the extra that
    /// `validate` gave. An error means unknown, so list a VM whose record is damaged with no size.
    fn list(&self) -> Result<Vec<Owned>>;
}

/// Optional: server groups that the back end enforces.
pub trait Groups: Provider {
    /// Finds the group of this name or makes it, and returns its id. `policy` is `affinity`,
    /// `anti-affinity`, `soft-affinity` or `soft-anti-affinity`.
    fn ensure(&self, name: &str, policy: &str) -> Result<String>;

    /// Removes the group of this name, if there is one. [`Error::TryAgain`] while it has members.
    fn remove(&self, name: &str) -> Result<()>;

    /// The names of the groups that it made for this host and still has.
    fn list_groups(&self) -> Result<Vec<String>>;
}

/// Optional: the back end is capacity that somebody lends, on terms that may change or end.
pub trait Offer: Provider {
    /// Tells the lender the cluster's answer, and returns the lender's terms. [`Error::Failed`]
    /// means that the offer is gone for good, and its VMs with it.
    fn exchange(&self, answer: &Value) -> Result<Value>;
}

pub(crate) fn load<P: Provider>(settings: &Value) -> Result<P> {
    // Bad settings are the host's fault and can be mended, so they must not fail a VM.
    let settings = crate::parse::Lenient::file(settings);
    let provider: P = crate::parse::typed("settings", settings).map_err(Error::TryAgain)?;
    provider.check().map_err(|why| Error::TryAgain(format!("settings: {why}")))?;
    Ok(provider)
}

/// Makes a [`Provider`] this plugin's export, with any of [`Images`], [`ImageCache`], [`Groups`],
/// [`Guest`] and [`Offer`] that are named after it: `export_provider!(Qemu, Guest)`.
#[macro_export]
macro_rules! export_provider {
    ($provider:ty $(, $extra:ident)* $(,)?) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type ShoalExport = $crate::__wasm::Export<$provider>;
            $crate::__wasm::bindings::provider::export_lifecycle!(ShoalExport);
            $($crate::__export_extra!($extra ShoalExport);)*
        };
        // A native build exports nothing, and would neither check the traits nor see them used.
        const _: () = {
            const fn implements<P: $crate::provider::Provider $(+ $crate::provider::$extra)*>() {}
            implements::<$provider>()
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __export_extra {
    (Images $export:ident) => {
        $crate::__wasm::bindings::images::export_images!($export);
    };
    (ImageCache $export:ident) => {
        $crate::__wasm::bindings::image_cache::export_image_cache!($export);
    };
    (Groups $export:ident) => {
        $crate::__wasm::bindings::groups::export_groups!($export);
    };
    (Offer $export:ident) => {
        $crate::__wasm::bindings::offer::export_offer!($export);
    };
    (Guest $export:ident) => {
        $crate::__wasm::bindings::guest::export_guest!($export);
    };
}
