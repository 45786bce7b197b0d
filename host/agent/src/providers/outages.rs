//! Keeps a running VM `running` while its provider is briefly out of reach.
//!
//! A guest does not stop because an API restarts or limits its callers, and `unknown` makes people
//! and programs act as if it might have.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shoal_model::Uid;
use shoal_model::provider::{Goal, Order, Report, State};
use shoal_runtime::LONGEST_DELAY;

/// How long an outage is overlooked, counted from the first failed step, or from the end of a delay
/// that the provider asked for.
const GRACE: Duration = Duration::from_secs(30);
const RETRY_GAP: Duration = Duration::from_secs(3);

struct LastReport {
    boot: u32,
    report: Report,
    /// When steps began to fail, and until when that is overlooked.
    outage: Option<(Instant, Instant)>,
}

/// The last report of each VM that was running then.
#[derive(Default)]
pub(super) struct Outages(HashMap<Uid, LastReport>);

impl Outages {
    /// Records a step's report. Call this for each step that is not [`bridged`](Self::bridge).
    pub(super) fn note(&mut self, order: &Order, goal: Goal, report: Option<&Report>) {
        match report.filter(|report| (goal, report.state) == (Goal::Running, State::Running)) {
            Some(report) => {
                let last = LastReport { boot: order.boot, report: report.clone(), outage: None };
                self.0.insert(order.uid, last)
            }
            None => self.0.remove(&order.uid),
        };
    }

    /// The report to give in place of a `try-again`, if the outage is still short.
    pub(super) fn bridge(
        &mut self,
        (order, goal): (&Order, Goal),
        delayed_until: Option<Instant>,
        now: Instant,
    ) -> Option<Report> {
        let last = self.0.get_mut(&order.uid);
        let last = last.filter(|seen| goal == Goal::Running && seen.boot == order.boot)?;
        let (began, ends) = last.outage.get_or_insert((now, now + GRACE));
        if let Some(until) = delayed_until {
            *ends = (until + GRACE).clamp(*ends, *began + LONGEST_DELAY + GRACE);
        }
        let again = delayed_until.map_or(RETRY_GAP, |until| until.saturating_duration_since(now));
        (now < *ends).then(|| Report { again: Some(again), ..last.report.clone() })
    }
}
