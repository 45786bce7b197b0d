//! A seed is all that it takes to see a run again.

use std::process::Command;

fn replay(seed: u64) -> String {
    let mut program = Command::new(env!("CARGO_BIN_EXE_shoal-sim"));
    String::from_utf8(program.args(["replay", &seed.to_string()]).output().unwrap().stdout).unwrap()
}

/// The last line has a digest of every message that was sent, with its time.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux lets it supply the system's randomness")]
fn a_seed_replays_exactly_and_another_differs() {
    let traces = [1, 2, 3].map(replay);
    for (seed, trace) in (1..).zip(&traces) {
        assert!(trace.lines().count() > 200 && trace.contains("\"digest\""), "{trace}");
        assert!(*trace == replay(seed), "seed {seed}");
    }
    assert!(traces[0] != traces[1]);
}
