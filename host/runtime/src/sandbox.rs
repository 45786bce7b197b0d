//! The limits of one call, and the words for a call that broke them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use shoal_model::clip;
use shoal_model::policy::LogLine;
use wasmtime::component::ResourceTable;
use wasmtime::{ResourceLimiter, Store, Trap, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use crate::Runtime;
use crate::log::Log;

/// The limit on all of an instance's memories and tables together.
const MEMORY_BYTES: usize = 256 << 20;
/// What one call may pass to the host.
const TRANSFER_BYTES: usize = 32 << 20;
const RESOURCES: usize = 1024;
/// How long a call may compute. This is far below a provider's deadline, which includes waiting.
const COMPUTE_TIME: Duration = Duration::from_secs(5);
/// Calls that have computed for longer than this take turns, one tick at a time.
const HOG_AFTER: Duration = Duration::from_millis(20);
/// The limit on any text from a plugin that the cluster stores.
pub(crate) const MESSAGE_BYTES: usize = 1024;

/// A store's data: the limits, and `T` for the imports of the plugin's kind.
pub(crate) struct Sandbox<T> {
    pub(crate) imports: T,
    pub(crate) table: ResourceTable,
    pub(crate) log: Log,
    wasi: WasiCtx,
    allocated_bytes: usize,
}

/// WASI with no files, network, arguments or variables, so that any toolchain's output loads.
pub(crate) fn bare_wasi() -> WasiCtxBuilder {
    let mut wasi = WasiCtxBuilder::new();
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(64 << 10);
    wasi
}

impl Runtime {
    /// Runs one call in a fresh store. The error reads as the rest of a sentence about the plugin.
    pub(crate) async fn confine<T: Send + 'static, R>(
        &self,
        (mut wasi, imports): (WasiCtxBuilder, T),
        deadline: Duration,
        call: impl AsyncFnOnce(&mut Store<Sandbox<T>>) -> wasmtime::Result<R>,
    ) -> (Result<R, String>, Vec<LogLine>) {
        let mut table = ResourceTable::new();
        table.set_max_capacity(RESOURCES);
        let log = Log::attach(&mut wasi);
        let sandbox = Sandbox { imports, table, log, wasi: wasi.build(), allocated_bytes: 0 };
        let mut store = Store::new(&self.engine, sandbox);
        store.limiter(|sandbox| sandbox);
        store.set_hostcall_fuel(TRANSFER_BYTES);
        let is_hog = self.share_thread(&mut store);
        let _tick_guard = self.tick();
        // The deadline is a timeout, since an epoch cannot end a wait in a host call.
        let outcome = match tokio::time::timeout(deadline, meter(call(&mut store), &is_hog)).await {
            Ok(Some(Ok(value))) => Ok(value),
            Ok(Some(Err(error))) => Err(store.data().explain(&error)),
            Ok(None) => Err(format!("computed for more than {COMPUTE_TIME:?} without returning")),
            Err(_) => Err(format!("ran past its deadline of {deadline:?}")),
        };
        (outcome.map_err(|cause| clip(cause, MESSAGE_BYTES)), store.data_mut().log.take_lines())
    }

    /// Makes the call yield at each tick. Calls whose returned flag is set also take turns, so the
    /// agent's own work waits for one tick, however many of them are looping.
    fn share_thread<T>(&self, store: &mut Store<T>) -> Arc<AtomicBool> {
        let (is_hog, hogs) = (Arc::new(AtomicBool::new(false)), self.hogs.clone());
        let flag = is_hog.clone();
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| {
            let line = is_hog.load(Relaxed).then(|| hogs.clone());
            let pause = async move {
                let _turn = match &line {
                    Some(line) => Some(line.lock().await),
                    None => None,
                };
                tokio::task::yield_now().await;
            };
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(pause)))
        });
        flag
    }
}

/// Runs `call` and counts its time on the thread. Returns `None` once that exceeds `COMPUTE_TIME`.
async fn meter<R>(call: impl Future<Output = R>, is_hog: &AtomicBool) -> Option<R> {
    let (mut call, mut computed) = (pin!(call), Duration::ZERO);
    poll_fn(|context| {
        let began = Instant::now();
        let progress = call.as_mut().poll(context);
        computed += began.elapsed();
        is_hog.store(computed > HOG_AFTER, Relaxed);
        match progress {
            Poll::Pending if computed > COMPUTE_TIME => Poll::Ready(None),
            progress => progress.map(Some),
        }
    })
    .await
}

impl<T> Sandbox<T> {
    fn explain(&self, error: &wasmtime::Error) -> String {
        if self.allocated_bytes > MEMORY_BYTES {
            return format!("asked for more than {}MiB of memory", MEMORY_BYTES >> 20);
        }
        match (self.log.flood(), error.downcast_ref::<Trap>(), self.log.last_words()) {
            (Some(flood), ..) => flood,
            (_, Some(Trap::StackOverflow), _) => "crashed: it overflowed its stack".into(),
            (_, _, Some(words)) => format!("crashed: {words}"),
            _ => format!("crashed: {}", error.root_cause()),
        }
    }

    fn allocate(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.allocated_bytes = self.allocated_bytes.saturating_add(bytes);
        wasmtime::ensure!(self.allocated_bytes <= MEMORY_BYTES, "out of memory");
        Ok(true)
    }
}

impl<T: Send> ResourceLimiter for Sandbox<T> {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.allocate(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.allocate(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        256
    }

    /// The most memories in a store. Kept low, since each memory reserves gigabytes of address
    /// space, however small it is.
    fn memories(&self) -> usize {
        8
    }
}

impl<T: Send> WasiView for Sandbox<T> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
