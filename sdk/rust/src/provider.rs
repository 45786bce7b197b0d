//! Providers: start and remove VMs on one back end.
//!
//! Every call runs in a fresh instance and may be repeated, so look at what exists, do the next
//! thing that is missing, and return. Leave anything slow to [`jobs`](crate::host::jobs).

use serde::de::DeserializeOwned;

use crate::bindings::groups::exports::shoal::plugin::groups;
use crate::bindings::guest::exports::shoal::plugin::guest;
use crate::bindings::images::exports::shoal::plugin::images;
use crate::bindings::provider::exports::shoal::plugin::lifecycle;
use crate::bindings::provider::shoal::plugin::types;
use crate::host::{Fault, context};
pub use guest::{Chunk, Invocation, Route, Target};
pub use images::Progress;
pub use lifecycle::{Description, Goal, Owned, Report, State};
pub use types::{Amount, Error, Vm};

/// The outcome of a provider's call.
pub type Result<T> = std::result::Result<T, Error>;

/// A back end. The type is deserialized from the provider's `settings` for each call.
pub trait Provider: DeserializeOwned {
    /// Describes the provider. An error means that it is not ready, and says how to mend that.
    fn describe(&self) -> Result<Description>;
    /// Checks a spec, and returns what it costs beyond its size. Changes nothing.
    fn validate(&self, vm: &Vm) -> Result<Vec<Amount>>;
    /// Moves the VM one step toward its goal.
    fn step(&self, vm: &Vm, goal: Goal) -> Result<Report>;
    /// Lists the VMs that it made and still has.
    fn list(&self) -> Result<Vec<Owned>>;
}

/// Optional: the back end's image cache.
pub trait Images: Provider {
    /// The references that would start without a download.
    fn cached(&self) -> Result<Vec<String>>;
    /// Begins or follows a pull. Calls with one `key` belong to one pull.
    fn pull(&self, key: &str, image: &str) -> Result<Progress>;
}

/// Optional: server groups that the back end enforces.
pub trait Groups: Provider {
    /// Finds the group of this name or makes it, and returns its id.
    fn ensure(&self, name: &str, policy: &str) -> Result<String>;
    /// Removes the group of this name, if there is one.
    fn remove(&self, name: &str) -> Result<()>;
    /// The names of the groups that it made and still has.
    fn groups(&self) -> Result<Vec<String>>;
}

/// Optional: ways into a guest.
pub trait Guest: Provider {
    /// Reads the console from `cursor`, or from the oldest output that is kept.
    fn console(&self, vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk>;
    /// Says how the agent can reach `target`, if it can.
    fn route(&self, vm: &Vm, target: &Target) -> Result<Option<Route>>;
}

impl Vm {
    /// The VM's options for this plugin. Deny unknown fields, so that a typo is refused.
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        crate::json::parse("options", &self.options).map_err(Error::Invalid)
    }

    /// The VM's manifest entry, or the fields of it that `T` names.
    pub fn spec<T: DeserializeOwned>(&self) -> Result<T> {
        crate::json::parse("vm", &self.spec).map_err(Error::Invalid)
    }
}

impl Amount {
    /// So much of a resource.
    pub fn new(name: &str, count: u64) -> Self {
        Self { name: name.to_owned(), count }
    }
}

impl Owned {
    /// A VM that takes only CPUs and memory.
    pub fn new(uid: String, cpu: u64, memory_mib: u64) -> Self {
        Self { uid, size: vec![Amount::new("cpu", cpu), Amount::new("memory_mib", memory_mib)] }
    }
}

impl Report {
    /// A VM that needs no further step until its goal changes.
    pub fn new(state: State, message: impl Into<String>) -> Self {
        Self {
            state,
            message: message.into(),
            ip: None,
            image_fqn: None,
            details: Vec::new(),
            again_ms: None,
        }
    }

    /// Asks for another step after this long.
    pub fn again_in_ms(self, delay: u32) -> Self {
        Self { again_ms: Some(delay), ..self }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::TryAgain(fault.message().to_owned())
    }
}

fn load<P: Provider>() -> Result<P> {
    crate::log::report_panics();
    // Bad settings are the host's fault and can be mended, so they must not fail a VM.
    crate::json::parse("settings", &context::settings()).map_err(Error::TryAgain)
}

impl<P: Provider> lifecycle::Guest for P {
    fn describe() -> Result<Description> {
        load::<P>()?.describe()
    }

    fn validate(vm: Vm) -> Result<Vec<Amount>> {
        load::<P>()?.validate(&vm)
    }

    fn step(vm: Vm, goal: Goal) -> Result<Report> {
        load::<P>()?.step(&vm, goal)
    }

    fn list_owned() -> Result<Vec<Owned>> {
        load::<P>()?.list()
    }
}

impl<P: Images> images::Guest for P {
    fn cached() -> Result<Vec<String>> {
        load::<P>()?.cached()
    }

    fn pull(key: String, image: String) -> Result<Progress> {
        load::<P>()?.pull(&key, &image)
    }
}

impl<P: Groups> groups::Guest for P {
    fn ensure(name: String, policy: String) -> Result<String> {
        load::<P>()?.ensure(&name, &policy)
    }

    fn remove(name: String) -> Result<()> {
        load::<P>()?.remove(&name)
    }

    fn list_owned() -> Result<Vec<String>> {
        load::<P>()?.groups()
    }
}

impl<P: Guest> guest::Guest for P {
    fn console(vm: Vm, cursor: Option<String>, max_bytes: u32) -> Result<Chunk> {
        load::<P>()?.console(&vm, cursor.as_deref(), max_bytes)
    }

    fn find_route(vm: Vm, target: Target) -> Result<Option<Route>> {
        load::<P>()?.route(&vm, &target)
    }
}

/// Makes a [`Provider`] this plugin's export, with any of `Images`, `Groups` and `Guest` that
/// are named after it: `export_provider!(Qemu, Guest)`.
#[macro_export]
macro_rules! export_provider {
    ($provider:ident $(, $extra:ident)*) => {
        #[cfg(target_family = "wasm")]
        $crate::bindings::provider::export_lifecycle!($provider);
        $(
            #[cfg(target_family = "wasm")]
            $crate::export_provider!(@ $extra $provider);
        )*
        #[cfg(not(target_family = "wasm"))]
        const _: fn(&$provider) -> $crate::provider::Result<$crate::provider::Description> =
            <$provider as $crate::provider::Provider>::describe;
    };
    (@ Images $provider:ident) => { $crate::bindings::images::export_images!($provider); };
    (@ Groups $provider:ident) => { $crate::bindings::groups::export_groups!($provider); };
    (@ Guest $provider:ident) => { $crate::bindings::guest::export_guest!($provider); };
}
