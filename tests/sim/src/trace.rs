//! What happened, on standard output: faults, requests, real VMs, and each node's own log.

use std::cell::{Cell, RefCell};
use std::fmt::{Debug, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use shoal_model::MemberId;
use tokio::time::Instant;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::world::process::Process;

static IS_LARGE: AtomicBool = AtomicBool::new(false);
static PROGRESS: AtomicBool = AtomicBool::new(true);

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The latest simulated instant, and how many polls have happened at it.
    static POLLS: Cell<(Duration, usize)> = const { Cell::new((Duration::ZERO, 0)) };
    static MOST_POLLS: Cell<usize> = const { Cell::new(200_000) };
    static DIGEST: RefCell<DefaultHasher> = RefCell::default();
    /// The process whose task is being polled.
    pub(crate) static SPEAKER: RefCell<Option<Arc<Process>>> = const { RefCell::new(None) };
}

pub(crate) fn begin() {
    BEGAN.set(Some(Instant::now()));
    let nodes = Targets::new().with_target("shoal", Level::INFO);
    tracing_subscriber::registry().with(LogLayer).with(nodes).init();
}

/// Simulated time since the run began.
pub(crate) fn now() -> Duration {
    BEGAN.get().unwrap().elapsed()
}

pub(crate) fn say(who: &str, what: impl Display) {
    let line = format!("{:9.3}  {who:<8} {what}", now().as_secs_f64());
    absorb(&line);
    println!("{line}");
}

/// Counts a poll, and panics after too many at one instant. The clock moves only while all tasks
/// wait, so a node that spins would stop it for ever.
pub(crate) fn note_poll(agent: &str) {
    let ((last, polls), now) = (POLLS.get(), now());
    assert!(polls < MOST_POLLS.get(), "G7: {agent} spins without waiting");
    PROGRESS.store(true, Relaxed);
    POLLS.set((now, if now == last { polls + 1 } else { 0 }));
}

/// Raises the poll limit for a large cluster, where each member may greet every other at once.
pub(crate) fn allow_polls_of(members: usize) {
    IS_LARGE.store(true, Relaxed);
    MOST_POLLS.set(MOST_POLLS.get().max(20 * members * members));
}

/// Whether this is a large run, in which some task has been polled since this was last asked.
pub(crate) fn is_large_and_moving() -> bool {
    IS_LARGE.load(Relaxed) && PROGRESS.swap(false, Relaxed)
}

/// Adds to the run's digest what is too frequent to print.
pub(crate) fn absorb(what: impl Hash) {
    DIGEST.with_borrow_mut(|digest| (now(), what).hash(digest));
}

/// The run's hash, which differs between two runs if any line or message did, or came at another
/// time.
pub(crate) fn digest() -> u64 {
    DIGEST.with_borrow(Hasher::finish)
}

struct LogLayer;

#[derive(Default)]
struct Line {
    message: String,
    member: Option<MemberId>,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "member" => self.member = format!("{value:?}").parse().ok(),
            _ => {}
        }
    }
}

impl<S: Subscriber> Layer<S> for LogLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(speaker) = SPEAKER.with_borrow(Clone::clone) else { return };
        let mut line = Line::default();
        event.record(&mut line);
        say(&speaker.name, format_args!("log: {}", line.message));
        if let Some(member) = line.member.filter(|_| line.message.contains("is lost")) {
            speaker.judge.note_loss(&speaker, member);
        }
    }
}
