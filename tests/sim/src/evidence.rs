//! Adds to a trace what the disks hold of an object, for whoever must find out why a seed failed.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use shoal_cluster::Record;
use shoal_model::Uid;

use crate::world::disk::Disk;
use crate::{Sim, trace};

static FOLLOWED: OnceLock<Uid> = OnceLock::new();

/// Has the trace show each record of this object as it reaches each disk.
pub fn follow(uid: Uid) {
    FOLLOWED.get_or_init(|| uid);
}

/// Traces the followed object's new records. Call this after each write. `known` is what the disk
/// held at the last call.
pub(crate) fn show_changes(agent: &str, disk: &Disk, known: &mut Vec<String>) {
    let Some(uid) = FOLLOWED.get() else { return };
    let now = Vec::from_iter(disk.bundle(*uid).iter().map(describe));
    for line in now.iter().filter(|line| !known.contains(line)) {
        trace::say(agent, format_args!("stores: {line}"));
    }
    *known = now;
}

fn describe(record: &Record) -> String {
    format!("{} {:?} {}", record.kind, record.rank, record.body)
}

/// Shows the events and records of each object that a verdict names.
pub(crate) fn show(sim: &Sim, verdict: &str) {
    let words = verdict.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    for uid in words.filter_map(|word| word.parse::<Uid>().ok()) {
        // Agents mostly agree, so each line is shown once, with those that have it.
        let (mut events, mut records) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for agent in sim.agents() {
            for record in agent.disk().bundle(uid) {
                records.entry(describe(&record)).or_default().push(agent.name.to_string());
            }
            for event in agent.disk().events_of(uid) {
                let line = format!("{}: {}: {}", event.agent, event.reason, event.message);
                events.insert((event.last_at, line), event.count);
            }
        }
        for ((at, line), count) in events {
            let at = at.since(crate::agent::EPOCH).as_secs_f64();
            trace::say("event", format_args!("{uid} at {at:.3}, {count} times, by {line}"));
        }
        for (line, agents) in records {
            trace::say("record", format_args!("{uid} on {}: {line}", agents.join(",")));
        }
    }
}
