//! Ends a failed seed's trace with what the disks hold of each object that the verdict names.

use std::collections::BTreeMap;

use shoal_model::Uid;

use crate::{Sim, trace};

pub(crate) fn show(sim: &Sim, verdict: &str) {
    let words = verdict.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    for uid in words.filter_map(|word| word.parse::<Uid>().ok()) {
        // Agents mostly agree, so each line is shown once, with those that have it.
        let (mut events, mut records) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for agent in sim.agents() {
            for record in agent.disk().bundle(uid) {
                let line = format!("{} {:?} {}", record.kind, record.rank, record.body);
                records.entry(line).or_default().push(agent.name.to_string());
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
