//! Makes a run depend on its seed alone.
//!
//! Hash maps, tokio and chitchat draw from the system's randomness, so on Linux this program
//! supplies `getrandom` itself. tokio also mixes in a counter of the process, so each run has a
//! process of its own.

use std::cell::RefCell;
use std::process::Command;
use std::time::Duration;

use crate::{Sim, minutes, trace};

/// How long a run may take on the real clock, so that a deadlock fails instead of hanging.
const DEADLOCK: Duration = minutes(5);
const INSIDE_STORY: &str = "SHOAL_SIM_STORY";

thread_local! {
    static ENTROPY: RefCell<fastrand::Rng> = const { RefCell::new(fastrand::Rng::with_seed(0)) };
}

/// # Safety
/// `buffer` must have room for `length` bytes.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "it stands in for the C library's")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    for at in 0..length {
        // SAFETY: the caller promises the room.
        unsafe { buffer.add(at).write(ENTROPY.with_borrow_mut(|rng| rng.u8(..))) };
    }
    length.cast_signed()
}

/// Runs `script` to its end on a fresh thread, whose hash maps have drawn no keys yet.
pub(crate) fn simulate<T: Send>(seed: u64, script: impl AsyncFnOnce() -> T + Send) -> T {
    let run = move || {
        ENTROPY.set(fastrand::Rng::with_seed(!seed));
        fastrand::seed(seed);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        let outcome = runtime.block_on(async {
            trace::begin();
            script().await
        });
        // Leak the runtime: its nodes never end, and the process is about to exit.
        std::mem::forget(runtime);
        outcome
    };
    // tokio would swallow a task's panic.
    std::panic::set_hook(Box::new(|panic| {
        println!("{panic}");
        std::process::exit(1);
    }));
    std::thread::spawn(|| {
        std::thread::sleep(DEADLOCK);
        while trace::is_large_and_moving() {
            std::thread::sleep(DEADLOCK);
        }
        println!("the run is stuck on a lock");
        std::process::exit(1);
    });
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

/// The body of a `#[test]`. It fails if the story panics or the judge finds a violation.
pub fn story(script: impl AsyncFnOnce(Sim) + Send) {
    if std::env::var_os(INSIDE_STORY).is_some() {
        return simulate(1, async || {
            let sim = Sim::default();
            script(sim.clone()).await;
            assert_eq!(sim.judge.verdict(), None);
        });
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut again = Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--exact", &test, "--nocapture"]).env(INSIDE_STORY, "1").output();
    let output = output.unwrap();
    let [trace, cause] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && trace.contains("1 passed"), "{trace}\n{cause}");
}
