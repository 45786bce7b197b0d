//! Calls a provider.

mod answers;
pub(crate) mod bindings;
mod config;
mod delays;
mod fetch;
mod grants;
mod guest_job;
pub(crate) mod host_shutdown;
mod imports;
mod offer;
mod optional;
mod own_jobs;
mod route;
mod supervisor;
mod tls;
mod upgrade;
mod web;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shoal_model::Resources;
use shoal_model::offer::BORROWED;
use shoal_model::plugin::{Kind, Shape};
use shoal_model::provider::{
    Description, GROUPS_FEATURE, Goal, IMAGE_CACHE_FEATURE, IMAGES_FEATURE, Order, Owned,
    ProviderError, Report, State,
};
use tokio::sync::Semaphore;
use wasmtime::Store;
use wasmtime::component::{Component, HasSelf, Linker};

use crate::sandbox::bare_wasi;
use crate::{LoadError, Runtime};
use answers::{LIST_ITEMS, clip_text, convert_report, convert_resources};
use bindings::exports::shoal::plugin::lifecycle;
use bindings::groups::WithGroupsPre;
use bindings::guest::WithGuestPre;
use bindings::image_cache::WithImageCachePre;
use bindings::images::WithImagesPre;
use bindings::offer::WithOfferPre;
use bindings::shoal::plugin::types;
pub use config::{Access, ProviderConfig, Secret, Tls};
pub use delays::LONGEST_DELAY;
use delays::{Delays, Step};
use grants::DENIED;
pub use grants::{Grants, Origin};
use imports::{Call, Instance, Services};
pub use own_jobs::{Jobs, Progress};
pub use route::{Duplex, Route, Target};
pub(crate) use supervisor::supervise;
pub use tls::tls_crypto;

/// The time limit of a validation. It is short, since every placement waits for one.
const VALIDATE_DEADLINE: Duration = Duration::from_secs(4);
const CONSOLE_DEADLINE: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(60);
/// Bounds the instances of a host that adopts thousands of VMs at once.
const CONCURRENT_STEPS: usize = 128;
const CONSOLE_BYTES: u32 = 64 << 10;

type CallResult<T> = Result<T, ProviderError>;

pub struct ProviderPlugin {
    runtime: Runtime,
    shape: Shape,
    services: Arc<Services>,
    exports: Exports,
    steps: Semaphore,
    delays: Mutex<Delays>,
}

pub(crate) struct Exports {
    lifecycle: bindings::ProviderPre<Instance>,
    images: Option<WithImagesPre<Instance>>,
    image_cache: Option<WithImageCachePre<Instance>>,
    groups: Option<WithGroupsPre<Instance>>,
    guest: Option<WithGuestPre<Instance>>,
    offer: Option<WithOfferPre<Instance>>,
}

#[derive(Debug)]
pub struct ConsoleChunk {
    pub data: Vec<u8>,
    pub cursor: String,
    /// Why some output before this chunk is missing, if any is.
    pub gap: Option<String>,
}

impl Runtime {
    pub async fn load_provider(
        &self,
        config: ProviderConfig,
        cluster_id: &str,
        code: &[u8],
    ) -> Result<ProviderPlugin, LoadError> {
        let (component, shape) = self.load_component(code, Some(Kind::Provider)).await?;
        let exports = self.link_provider(&component)?;
        Ok(ProviderPlugin {
            runtime: self.clone(),
            shape,
            services: Arc::new(Services::open(config, cluster_id.into())?),
            exports,
            steps: Semaphore::new(CONCURRENT_STEPS),
            delays: Mutex::default(),
        })
    }

    pub(crate) fn link_provider(&self, component: &Component) -> Result<Exports, LoadError> {
        let link = || {
            let mut linker = Linker::<Instance>::new(&self.engine);
            wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
            bindings::Provider::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
            let linked = linker.instantiate_pre(component)?;
            Ok(Exports {
                images: WithImagesPre::new(linked.clone()).ok(),
                image_cache: WithImageCachePre::new(linked.clone()).ok(),
                groups: WithGroupsPre::new(linked.clone()).ok(),
                guest: WithGuestPre::new(linked.clone()).ok(),
                offer: WithOfferPre::new(linked.clone()).ok(),
                lifecycle: bindings::ProviderPre::new(linked)?,
            })
        };
        link().map_err(LoadError::mismatch)
    }
}

impl ProviderPlugin {
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether a `try-again` is a denial or a broken limit, which waiting will not mend.
    pub fn is_lasting(&self, cause: &str) -> bool {
        let ProviderConfig { plugin, access, .. } = &self.services.config;
        cause.contains(&access.section) || cause.starts_with(&format!("the plugin {plugin} "))
    }

    /// The end of any delay that the provider has asked for, and that this step must wait out.
    pub fn delayed_until(&self, order: &Order, goal: Goal) -> Option<Instant> {
        Some(self.delays.lock().current(Some(Step::of(order, goal)), Instant::now())?.until)
    }

    /// Why a call last failed for want of a grant, with the line that would give it.
    pub fn last_denial(&self) -> Option<String> {
        self.services.denial.lock().clone()
    }

    /// Returns each job's key, and whether the job is running. Blocks on the disk.
    pub fn jobs(&self) -> std::io::Result<Vec<(String, bool)>> {
        self.services.list_jobs()
    }

    /// Kills all of the provider's jobs, including any VM that runs as a job. Blocks on the disk.
    pub fn kill_jobs(&self) -> std::io::Result<()> {
        self.services.kill_jobs()
    }

    async fn call<T>(
        &self,
        deadline: Duration,
        call: impl AsyncFnOnce(&mut Store<Instance>) -> wasmtime::Result<Result<T, types::Error>>,
    ) -> CallResult<T> {
        self.call_for(None, deadline, call).await
    }

    async fn call_for<T>(
        &self,
        step: Option<Step>,
        deadline: Duration,
        call: impl AsyncFnOnce(&mut Store<Instance>) -> wasmtime::Result<Result<T, types::Error>>,
    ) -> CallResult<T> {
        if let Some(delay) = self.delays.lock().current(step, Instant::now()) {
            return Err(ProviderError::TryAgain(delay.cause.clone()));
        }
        step.into_iter().for_each(|step| self.delays.lock().forget(step));
        let plugin = &self.services.config.plugin;
        let call = async |store: &mut Store<Instance>| {
            Ok((call(store).await?, store.data().imports.retry_after))
        };
        let imports = Call { services: self.services.clone(), retry_after: None };
        let (answer, lines) = self.runtime.confine((bare_wasi(), imports), deadline, call).await;
        self.services.log.lock().pass(plugin, lines);
        let (answer, retry_after) = answer
            .map_err(|cause| ProviderError::TryAgain(format!("the plugin {plugin} {cause}")))?;
        let answer = answer.map_err(|error| match error {
            types::Error::Invalid(cause) => ProviderError::Invalid(clip_text(cause)),
            types::Error::NoRoom(cause) => ProviderError::NoRoom(clip_text(cause)),
            types::Error::TryAgain(cause) => ProviderError::TryAgain(clip_text(cause)),
            types::Error::Failed(cause) => ProviderError::Failed(clip_text(cause)),
        });
        if let (Err(ProviderError::TryAgain(cause)), Some(asked)) = (&answer, retry_after) {
            self.delays.lock().add(asked, step, cause, Instant::now());
        }
        answer.inspect_err(|error| self.note_denial(error))
    }

    fn note_denial(&self, error: &ProviderError) {
        let cause = error.to_string();
        if cause.contains(DENIED) {
            *self.services.denial.lock() = Some(cause);
        }
    }

    pub async fn describe(&self) -> CallResult<Description> {
        let describe = async |store: &mut Store<Instance>| {
            self.exports
                .lifecycle
                .instantiate_async(&mut *store)
                .await?
                .shoal_plugin_lifecycle()
                .call_describe(store)
                .await
        };
        let lifecycle::Description { backend, features, capacity, simulated } =
            self.call(DEADLINE, describe).await?;
        let Exports { images, image_cache, groups, offer, .. } = &self.exports;
        let exported = [
            (IMAGES_FEATURE, images.is_some()),
            (IMAGE_CACHE_FEATURE, image_cache.is_some()),
            (GROUPS_FEATURE, groups.is_some()),
            (BORROWED, offer.is_some()),
        ];
        let claimed = features.into_iter().take(LIST_ITEMS).map(clip_text);
        let claimed = claimed.filter(|feature| exported.iter().all(|(name, _)| feature != name));
        let exported = exported.iter().filter(|(_, has)| *has).map(|(name, _)| name.to_string());
        Ok(Description {
            backend: clip_text(backend),
            features: claimed.chain(exported).collect(),
            capacity: convert_resources(capacity),
            simulated,
            // The list only steers policies, so a host goes on without it.
            images: self.cached_images().await.unwrap_or_default(),
        })
    }

    pub async fn validate(&self, order: &Order) -> CallResult<Resources> {
        let vm = self.to_plugin_vm(order);
        let validate = async |store: &mut Store<Instance>| {
            self.exports
                .lifecycle
                .instantiate_async(&mut *store)
                .await?
                .shoal_plugin_lifecycle()
                .call_validate(store, &vm)
                .await
        };
        self.call(VALIDATE_DEADLINE, validate).await.map(convert_resources)
    }

    pub async fn step(&self, order: &Order, goal: Goal) -> CallResult<Report> {
        let _permit = self.steps.acquire().await;
        let vm = self.to_plugin_vm(order);
        let aim = match goal {
            Goal::Running => lifecycle::Goal::Running,
            Goal::Stopped => lifecycle::Goal::Stopped,
            Goal::Deleted => lifecycle::Goal::Deleted,
        };
        let step = async |store: &mut Store<Instance>| {
            self.exports
                .lifecycle
                .instantiate_async(&mut *store)
                .await?
                .shoal_plugin_lifecycle()
                .call_step(store, &vm, aim)
                .await
        };
        let report =
            convert_report(self.call_for(Some(Step::of(order, goal)), DEADLINE, step).await?);
        if (goal, report.state) == (Goal::Deleted, State::Absent) {
            self.services.forget_notes(&vm.uid).await;
        }
        Ok(report)
    }

    pub async fn list(&self) -> CallResult<Vec<Owned>> {
        let list = async |store: &mut Store<Instance>| {
            self.exports
                .lifecycle
                .instantiate_async(&mut *store)
                .await?
                .shoal_plugin_lifecycle()
                .call_list_owned(store)
                .await
        };
        let owned = |vm: lifecycle::Owned| Owned {
            uid: clip_text(vm.uid),
            size: convert_resources(vm.size),
        };
        Ok(self.call(DEADLINE, list).await?.into_iter().map(owned).collect())
    }

    /// Reads a VM's console output from `cursor` on.
    pub async fn console(&self, order: &Order, cursor: Option<&str>) -> CallResult<ConsoleChunk> {
        let no_console = || {
            ProviderError::Invalid(format!(
                "the plugin {} keeps no console",
                self.services.config.plugin
            ))
        };
        let (guest, vm) =
            (self.exports.guest.as_ref().ok_or_else(no_console)?, self.to_plugin_vm(order));
        let console = async |store: &mut Store<Instance>| {
            let instance = guest.instantiate_async(&mut *store).await?;
            instance.shoal_plugin_guest().call_console(store, &vm, cursor, CONSOLE_BYTES).await
        };
        let chunk = self.call(CONSOLE_DEADLINE, console).await?;
        let marked =
            chunk.cursor.strip_prefix("output-missing: ").and_then(|it| it.split_once('\n'));
        let (gap, cursor) = marked.map_or((None, &*chunk.cursor), |(why, rest)| (Some(why), rest));
        Ok(ConsoleChunk { data: chunk.data, cursor: cursor.into(), gap: gap.map(Into::into) })
    }

    fn to_plugin_vm(&self, order: &Order) -> types::Vm {
        let Order { uid, spec, size, options, boot, has_run, image, group, .. } = order;
        let options = options.as_ref().and_then(|key| spec.options.get(key));
        let mut entry = spec.to_written();
        image.iter().for_each(|image| entry["image"] = image.as_str().into());
        // The script is the agent's business, and other plugins' options are theirs.
        entry.as_object_mut().map(|entry| entry.remove("options"));
        entry.get_mut("startup").into_iter().for_each(|startup| *startup = serde_json::json!({}));
        if spec.derived.loan.is_some() {
            entry["lent"] = true.into();
        }
        spec.replica().into_iter().for_each(|number| entry["replica"] = number.into());
        types::Vm {
            uid: uid.to_string(),
            name: spec.name.to_string(),
            cpu: size.cpu,
            memory_mib: size.memory_mib,
            disk_mib: spec.disk.map(|disk| disk.mib),
            spec: entry.to_string(),
            options: options
                .map_or_else(|| "{}".into(), |options| serde_json::json!(options).to_string()),
            group: group.clone(),
            boot: *boot,
            has_run: *has_run,
        }
    }
}
