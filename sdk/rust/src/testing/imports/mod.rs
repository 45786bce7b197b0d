//! The in-memory agent, with the same functions as `wasm::imports`.
//!
//! Invariant: the world is never borrowed while a test's closure runs, so one may call back in.

mod calls;
pub(crate) mod files;
pub(crate) mod guest_jobs;
pub(crate) mod jobs;
mod memory;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use crate::agent::context::Machine;
use crate::agent::http::{Request, Response};
use crate::agent::{Command, Fault, Output};
use crate::log::Level;
use crate::provider::Delay;
pub(super) use calls::{Listener, Script};
pub(crate) use calls::{Stream, run, send};
pub(crate) use memory::{cached, note, set_cached, set_note};

const RANDOM_BYTES: u32 = 4096;
const KEY_BYTES: usize = 128;

pub(crate) type HostFacts = Arc<super::host::Facts>;

thread_local! {
    static WORLD: RefCell<Weak<RefCell<World>>> = const { RefCell::new(Weak::new()) };
    pub(super) static LOG: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct World {
    pub(super) cluster_id: String,
    pub(super) host_name: String,
    pub(super) machine: Machine,
    /// Since the Unix epoch.
    pub(super) now: Duration,
    random: u64,
    pub(super) delay: Option<Delay>,
    pub(super) secrets: BTreeMap<String, Vec<u8>>,
    /// Each name, and its content.
    pub(super) images: BTreeMap<String, Vec<u8>>,
    locks: BTreeMap<Vec<String>, Weak<()>>,
    files: files::Tree,
    /// By uid and key.
    pub(super) notes: BTreeMap<(String, String), String>,
    /// Each value, and when it expires.
    pub(super) cache: BTreeMap<String, (Vec<u8>, Duration)>,
    pub(super) jobs: jobs::Jobs,
    pub(super) guests: guest_jobs::Guests,
    pub(super) programs: Vec<Script<Command, Output>>,
    pub(super) commands: Vec<Command>,
    pub(super) replies: Vec<Script<Request, Response>>,
    pub(super) requests: Vec<Request>,
    pub(super) sockets: BTreeMap<String, Result<Listener, Fault>>,
}

/// Makes an empty world this thread's, for as long as the caller keeps it.
pub(super) fn install() -> Rc<RefCell<World>> {
    let world = Rc::new(RefCell::new(World {
        cluster_id: "test-cluster".into(),
        host_name: "ash".into(),
        machine: Machine { os: "linux".into(), arch: "x86_64".into(), virtualization: true },
        now: Duration::from_secs(1_700_000_000),
        random: 1,
        delay: None,
        secrets: BTreeMap::new(),
        images: BTreeMap::new(),
        locks: BTreeMap::new(),
        files: files::Tree::new(),
        notes: BTreeMap::new(),
        cache: BTreeMap::new(),
        jobs: jobs::Jobs::default(),
        guests: guest_jobs::Guests::default(),
        programs: Vec::new(),
        commands: Vec::new(),
        replies: Vec::new(),
        requests: Vec::new(),
        sockets: BTreeMap::new(),
    }));
    WORLD.set(Rc::downgrade(&world));
    LOG.take();
    world
}

fn with<T>(call: impl FnOnce(&mut World) -> T) -> T {
    let world = WORLD.with_borrow(Weak::upgrade).expect(
        "there is no agent on this thread; begin a provider's test with \
         `let agent = shoal_sdk::testing::Agent::new();` (a policy cannot use the agent)",
    );
    call(&mut world.borrow_mut())
}

/// A denial that says which of the `Agent`'s methods would lift it.
fn denied(action: &str, method: &str) -> Fault {
    Fault::Denied(format!("the provider may not {action}; to allow it, call `Agent::{method}`"))
}

fn check_key(key: &str) -> Result<(), Fault> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = key.starts_with(|c: char| c.is_ascii_alphanumeric());
    match starts_well && key.len() <= KEY_BYTES && key.chars().all(allowed) {
        true => Ok(()),
        false => Err(Fault::Denied(
            "a key is up to 128 of A-Z a-z 0-9 . _ - and starts with a letter or digit".into(),
        )),
    }
}

pub(crate) fn log(level: Level, message: &str) {
    eprintln!("{level:?}: {message}");
    LOG.with_borrow_mut(|log| log.push(message.to_owned()));
}

pub(crate) fn machine() -> Machine {
    with(|world| world.machine.clone())
}

pub(crate) fn cluster_id() -> String {
    with(|world| world.cluster_id.clone())
}

pub(crate) fn host_name() -> String {
    with(|world| world.host_name.clone())
}

pub(crate) fn now_ms() -> u64 {
    with(|world| u64::try_from(world.now.as_millis()).unwrap_or(u64::MAX))
}

pub(crate) fn retry_after(delay: Delay) {
    with(|world| world.delay = Some(delay));
}

/// The same bytes in every run, so that a failure can be repeated.
pub(crate) fn random(count: u32) -> Vec<u8> {
    with(|world| {
        let next = |_| {
            world.random = world.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            world.random.to_be_bytes()[0]
        };
        (0..count.min(RANDOM_BYTES)).map(next).collect()
    })
}

pub(crate) fn secret(name: &str) -> Result<Vec<u8>, Fault> {
    with(|world| world.secrets.get(name).cloned())
        .ok_or_else(|| denied(&format!("read the secret {name}"), "secret"))
}
