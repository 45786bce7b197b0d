//! Runs many seeds, each in a process of its own, or replays one.

use std::collections::BTreeMap;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::Parser;
use parking_lot::Mutex;
use shoal_model::Uid;
use shoal_sim::{Report, follow, must_occur, run_crowd, run_seed};

/// Lines of a failed seed's trace that are shown. A replay prints all.
const TAIL_LINES: usize = 40;
/// Only the first few failures show their trace.
const TRACED_FAILURES: usize = 3;

#[derive(Parser)]
enum Job {
    /// Run COUNT seeds, and fail on a violation or if some kind of fault or recovery never occurred
    Soak { count: u64, first: Option<u64> },
    /// Print the trace of one seed, and then its report as JSON
    Replay {
        seed: u64,
        /// Also print each change to this object's records, on each disk
        uid: Option<Uid>,
    },
    /// Print the trace of a large cluster, and what it costs each member on standard error
    Crowd { members: usize },
}

fn main() -> ExitCode {
    let passed = match Job::parse() {
        Job::Soak { count, first } => soak(first.unwrap_or(0), count),
        Job::Replay { seed, uid } => replay(seed, uid),
        Job::Crowd { members } => {
            run_crowd(members).inspect(|cause| eprintln!("{cause}")).is_none()
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64, followed: Option<Uid>) -> bool {
    followed.into_iter().for_each(follow);
    let report = run_seed(seed);
    println!("{}", serde_json::json!(report));
    report.violation.is_none()
}

/// Runs a seed in its own process. Returns its report, or the cause of failure and the trace's end.
fn run_apart(seed: u64) -> Result<Report, (String, String)> {
    let run = |program| Command::new(program).args(["replay", &seed.to_string()]).output();
    let output = std::env::current_exe().and_then(run).expect("this program can be run again");
    let trace = String::from_utf8_lossy(&output.stdout);
    let lines: Vec<_> = trace.lines().collect();
    let (last, before) = lines.split_last().unwrap_or((&"no output", &[]));
    let cause = match serde_json::from_str(last) {
        Ok(Report { violation: Some(violation), .. }) => violation,
        Ok(report) => return Ok(report),
        Err(_) => format!("{}: {last}", output.status),
    };
    Err((cause, before[before.len().saturating_sub(TAIL_LINES)..].join("\n")))
}

fn soak(first: u64, count: u64) -> bool {
    let (next, end) = (AtomicU64::new(first), first.saturating_add(count));
    let (tally, failed) = (Mutex::new(BTreeMap::<String, u64>::new()), Mutex::new(0));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| *seed < end) {
            match run_apart(seed) {
                Ok(report) => {
                    for (what, times) in report.tally {
                        *tally.lock().entry(what).or_default() += times;
                    }
                }
                Err((cause, tail)) => {
                    let mut failed = failed.lock();
                    *failed += 1;
                    if *failed <= TRACED_FAILURES {
                        println!("{tail}\nFor the whole trace, run: ./x replay {seed}");
                    }
                    println!("seed {seed} failed: {cause}");
                }
            }
            if (seed - first + 1).is_multiple_of(500) {
                eprintln!("{} of {count} seeds", seed - first + 1);
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (tally, failed) = (tally.into_inner(), failed.into_inner());
    tally.iter().for_each(|(what, times)| println!("{times:>9}  {what}"));
    let missing: Vec<_> = must_occur().filter(|what| !tally.contains_key(*what)).collect();
    if !missing.is_empty() {
        println!("these never occurred, so run more seeds: {}", missing.join(", "));
    }
    println!("seeds: {} passed, {failed} failed", count - failed as u64);
    failed == 0 && missing.is_empty()
}
