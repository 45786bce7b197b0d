//! The wasmtime engine, and the tick that lets a running plugin be interrupted.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::{Config, Engine, WasmFeatures};

/// The longest that a plugin keeps the agent's thread at a stretch.
const TICK: Duration = Duration::from_millis(5);

/// The WebAssembly features that a plugin may use. They are fixed here, and not left to wasmtime's
/// defaults, so that a plugin that loads now will load in every later release.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::GC_TYPES)
    .union(WasmFeatures::COMPONENT_MODEL)
    .union(WasmFeatures::EXTENDED_CONST)
    .union(WasmFeatures::MULTI_MEMORY)
    .union(WasmFeatures::RELAXED_SIMD)
    .union(WasmFeatures::TAIL_CALL);

/// What all of an agent's plugins share.
#[derive(Clone)]
pub struct Runtime {
    pub(crate) engine: Engine,
    pub(crate) cache_dir: PathBuf,
    /// One compile at a time, since each may take hundreds of MiB.
    pub(crate) compiling: Arc<tokio::sync::Mutex<()>>,
    /// Calls that have computed for long take turns at this lock, so that they cannot starve the
    /// agent.
    pub(crate) hogs: Arc<tokio::sync::Mutex<()>>,
    calls: Arc<AtomicUsize>,
    ticker: Thread,
}

/// A guard that keeps the engine ticking until it is dropped.
pub(crate) struct TickGuard(Arc<AtomicUsize>);

pub(crate) fn new_engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config.wasm_features(!FEATURES, false).wasm_features(FEATURES, true);
    config.epoch_interruption(true);
    // Make floating point deterministic, so that a decision is the same on every machine.
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    // The Mach handler thread aborts the process on errors that it does not expect.
    config.macos_use_mach_ports(false);
    Engine::new(&config)
}

impl Runtime {
    /// Creates the engine and its tick thread. `cache_dir` will hold native code, so nobody else
    /// may be able to write there.
    pub fn new(cache_dir: PathBuf) -> anyhow::Result<Self> {
        shoal_os::files::create_private_dir(&cache_dir)?;
        let (engine, calls) = (new_engine()?, Arc::new(AtomicUsize::new(0)));
        let (weak_engine, running) = (engine.weak(), calls.clone());
        let ticker = thread::Builder::new().name("plugin-tick".into()).spawn(move || {
            loop {
                // Parked between calls, or an idle agent would never sleep.
                while running.load(Ordering::SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                let Some(engine) = weak_engine.upgrade() else { return };
                engine.increment_epoch();
            }
        })?;
        Ok(Self {
            engine,
            cache_dir,
            compiling: Arc::default(),
            hogs: Arc::default(),
            calls,
            ticker: ticker.thread().clone(),
        })
    }

    pub(crate) fn tick(&self) -> TickGuard {
        self.calls.fetch_add(1, Ordering::SeqCst);
        self.ticker.unpark();
        TickGuard(self.calls.clone())
    }
}

impl Drop for TickGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}
