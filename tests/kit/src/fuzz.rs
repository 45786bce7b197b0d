//! Seeded property tests, which `./x fuzz` runs for longer.

use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

pub use fastrand::Rng;
use serde_json::{Value, json};

fn number_in(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().expect(variable))
}

/// Checks the first `quick` seeds, and then new ones for `SHOAL_FUZZ_SECONDS`. `SHOAL_FUZZ_SEED`
/// checks one alone.
pub fn each_seed(quick: u64, mut check: impl FnMut(&mut Rng)) {
    let mut run = |seed| {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "this fails with SHOAL_FUZZ_SEED={seed}");
    };
    if let Some(seed) = number_in("SHOAL_FUZZ_SEED") {
        return run(seed);
    }
    (0..quick).for_each(&mut run);
    let Some(seconds) = number_in("SHOAL_FUZZ_SECONDS") else { return };
    let (end, mut count) = (Instant::now() + Duration::from_secs(seconds), quick);
    while Instant::now() < end {
        run(RandomState::new().hash_one(()));
        count += 1;
    }
    // Not by a macro, whose output the harness would hide.
    writeln!(std::io::stderr(), "{count} seeds passed").ok();
}

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

/// Makes a few edits: bytes change, go or repeat, and the format's own `words` come in.
pub fn mangle(rng: &mut Rng, bytes: &mut Vec<u8>, words: &[impl AsRef<[u8]>]) {
    for _ in 0..rng.usize(1..5) {
        let at = rng.usize(..=bytes.len());
        let end = bytes.len().min(at + pick(rng, &[0, 0, 1, 1, 2, 8, 40]));
        let new = match rng.u8(..8) {
            0 | 1 => Vec::new(),
            2 => Vec::from_iter((at..end).map(|_| rng.u8(..))),
            3 => bytes[at..end].repeat(rng.usize(2..80)),
            4 => rng.char(..).to_string().into(),
            _ => pick(rng, words).as_ref().to_vec(),
        };
        bytes.splice(at..end, new);
    }
}

/// Changes one part of a value, so that the damage gets past the syntax.
pub fn mangle_json(rng: &mut Rng, value: &mut Value) {
    let is_deeper = rng.u8(..12) > 0;
    match value {
        Value::Array(items) if !items.is_empty() => {
            let at = rng.usize(..items.len());
            match is_deeper {
                true => mangle_json(rng, &mut items[at]),
                false => items.extend(vec![items[at].clone(); rng.usize(1..100)]),
            }
        }
        Value::Object(entries) if !entries.is_empty() => {
            let key = rng.choice(entries.keys()).cloned().unwrap_or_default();
            match is_deeper {
                true => mangle_json(rng, &mut entries[&key]),
                false => drop(entries.remove(&key)),
            }
        }
        Value::String(text) if is_deeper => {
            let mut bytes = std::mem::take(text).into_bytes();
            mangle(rng, &mut bytes, &["0", "9", "f", "ffffffff", "-", ":", "/", ".", " ", "\n"]);
            *text = String::from_utf8_lossy(&bytes).into();
        }
        Value::Number(_) if is_deeper => {
            let edges = [0, 1, 1023, 1024, 65_535, u32::MAX.into(), 1 << 40, 1 << 63, u64::MAX];
            *value = (*pick(rng, &edges)).into();
        }
        _ => {
            let others = json!([null, true, false, -1, 0.5, 1e300, "", "a", [], [[]], {}]);
            *value = others[rng.usize(..11)].clone();
        }
    }
}
