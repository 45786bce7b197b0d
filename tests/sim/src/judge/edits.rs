//! Checks G9 (edits last), and what G2 and G4 promise about edits and repeated requests.

use std::collections::BTreeSet;

use serde_json::Value;
use shoal_cluster::EventQuery;
use shoal_model::{Digest, Event, Uid};

use super::changes::Change;
use super::fields::{Fields, fields_of, presence_of};
use super::requests::name_stem;
use super::{Judge, Observations};

impl Change {
    /// Whether this request may have changed the field from the value that its agent held.
    fn may_change(&self, uid: Uid, field: &str) -> bool {
        let value = self.fields.get(field);
        !(self.is_create || self.is_refused)
            && self.covers(field)
            && self.acknowledged_uid().is_none_or(|own| own == uid)
            && self.values_seen(uid, field).iter().any(|seen| *seen != value || self.is_start())
    }

    /// Whether its agent's disk went from another value of the field to the one that it asked for.
    fn has_changed(&self, uid: Uid, field: &str) -> bool {
        let (value, seen) = (self.fields.get(field), self.values_seen(uid, field));
        self.may_change(uid, field) && seen.windows(2).any(|at| at[0] != value && at[1] == value)
    }

    /// Whether this request may have put back the task's VM or pool that has this field, after
    /// `since` began. Doing so writes all its fields, whatever their earlier values.
    fn may_add_anew(&self, uid: Uid, field: &str, since: &Self) -> bool {
        presence_of(field).is_some_and(|presence| {
            presence != field
                && self.fields.contains_key(&presence)
                && self.may_change(uid, &presence)
        }) && self.ended.is_none_or(|at| at >= since.began)
    }

    fn may_create(&self, uid: Uid) -> bool {
        self.held.iter().all(|version| version.uid != uid || !version.is_prior)
    }

    /// Whether this request's agent never held `other`'s value of the field while the request ran.
    fn was_blind_to(&self, other: &Self, uid: Uid, field: &str) -> bool {
        !self.values_seen(uid, field).contains(&other.fields.get(field))
    }
}

impl Observations {
    /// Whether a change must last: it was acknowledged on more disks than were lost, by an agent
    /// that was never restored from a backup.
    fn is_binding(&self, change: &Change, uid: Uid) -> bool {
        let lost = self.disks_lost.len();
        change.receipt.as_ref().is_some_and(|receipt| receipt.uid == uid && receipt.copies > lost)
            && !self.restored.contains(&change.agent)
    }
}

impl Judge {
    /// Collects `edit-overruled` events from every agent, since repair does not copy events.
    pub(super) async fn list_overruled_edits(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for (_, node) in self.running_agents() {
            let all = EventQuery { limit: 10_000, ..EventQuery::default() };
            events.extend(node.ledger.list_events(all).await.unwrap());
            events.retain(|event| event.reason == "edit-overruled");
        }
        events
    }

    /// Checks an object's final fields against the requests that wrote them.
    pub(super) fn check_edits(&self, kind: &str, uid: Uid, entry: &Value, events: &[Event]) {
        let (facts, last) = (self.facts.lock(), fields_of(entry));
        let name = entry["name"].as_str().unwrap();
        let name = entry["version"].as_str().map_or(name.into(), |it| format!("{name}:{it}"));
        let changes =
            facts.changes.iter().filter(|it| it.kind == kind && it.name == name_stem(&name));
        let changes: Vec<_> = changes.collect();
        let sent = changes.iter().flat_map(|change| change.fields.keys());
        for field in BTreeSet::from_iter(sent.chain(last.keys())) {
            // The removal of a task's VM or pool beats any edit of it, so judge only its `name`
            // field.
            if presence_of(field).is_none_or(|it| it == *field || last.contains_key(&it)) {
                self.check_field(&facts, &changes, (uid, field, &last), events);
            }
        }
        self.check_twin(&facts, &changes, kind, uid);
    }

    fn check_field(
        &self,
        facts: &Observations,
        changes: &[&Change],
        (uid, field, last): (Uid, &str, &Fields),
        events: &[Event],
    ) {
        let value = last.get(field);
        let shown = value.map_or("absent".into(), Value::to_string);
        let givers = changes.iter().filter(|change| {
            change.fields.get(field) == value && (change.covers(field) || change.may_create(uid))
        });
        let is_asked = givers.clone().next().is_some()
            // A pool that was added with no `replicas` has the default.
            || changes.iter().any(|change| change.fields.get(field) == value && field != "replicas");
        self.require(
            is_asked,
            "G2",
            format_args!("nobody asked for `{field}` of {uid} to be {shown}"),
        );
        let writers: Vec<_> = givers.clone().filter(|it| it.may_change(uid, field)).collect();
        let may_be_first = givers.clone().any(|change| change.may_create(uid));
        let edits =
            changes.iter().filter(|it| facts.is_binding(it, uid) && it.has_changed(uid, field));
        for edit in edits {
            if edit.fields.get(field) == value {
                let is_merged = changes.iter().any(|other| {
                    facts.is_binding(other, uid)
                        && other.began > edit.began
                        && other.was_blind_to(edit, uid, field)
                });
                self.count_if(is_merged, "concurrent edits merged");
                continue;
            }
            if givers.clone().any(|giver| giver.may_add_anew(uid, field, edit)) {
                continue;
            }
            let undone = format_args!(
                "`{field}` of {uid} is {shown}, though it was changed through {} at {:.3?} and not since",
                edit.agent, edit.began
            );
            self.require(!writers.is_empty(), "G9", undone);
            let [winner] = writers[..] else { continue };
            // The edit replaced this very value, so the winner came before it.
            let has_replaced = edit.values_seen(uid, field).first() == Some(&value);
            self.require(!has_replaced || may_be_first, "G9", undone);

            let rivals = changes.iter().filter(|change| change.may_change(uid, field)).count();
            if rivals == 2
                && facts.disks_lost.is_empty()
                && winner.was_blind_to(edit, uid, field)
                && edit.was_blind_to(winner, uid, field)
            {
                self.count("concurrent edit overruled");
                let is_told = events.iter().any(|event| {
                    event.subject.uid == Some(uid) && event.message.contains(&format!("`{field}"))
                });
                let untold =
                    format_args!("no event names the overruled edit of `{field}` of {uid}");
                self.require(is_told, "G9", untold);
            }
        }
    }

    /// G4: if only one try of a create was acknowledged, what the other tries made must be gone.
    fn check_twin(&self, facts: &Observations, changes: &[&Change], kind: &str, uid: Uid) {
        let records = self.running_agents()[0].0.disk().bundle(uid);
        let Some(record) = records.iter().find(|record| record.kind == kind) else { return };
        let body: Value = serde_json::from_str(record.body.get()).unwrap();
        let Ok(key) = serde_json::from_value::<Digest>(body["request"].clone()) else { return };
        let has_rival = changes.iter().any(|change| {
            change.key == Some(key) && change.acknowledged_uid().is_some_and(|other| other != uid)
        });
        // An agent that died just after confirming a create cannot know that it never replied.
        let may_have_been_told = changes.iter().any(|change| match change.acknowledged_uid() {
            Some(told) => told == uid,
            None => change.held.iter().any(|version| version.uid == uid && version.is_confirmed),
        });
        let is_twin = has_rival && !may_have_been_told && facts.disks_lost.is_empty();
        self.require(!is_twin, "G4", format_args!("{uid} is the twin of an acknowledged {kind}"));
    }

    /// G4: a repeat through an agent that has the acknowledged try makes nothing new.
    pub(super) fn check_repeat(&self, facts: &Observations, number: usize) {
        let this = &facts.changes[number];
        let Some(uid) = this.acknowledged_uid().filter(|_| this.key.is_some()) else { return };
        let earlier = facts.changes[..number].iter().filter(|other| other.key == this.key);
        self.count_if(earlier.clone().next().is_some(), "repeated request");
        let was_cut_short = earlier.clone().any(|it| it.receipt.is_none() && !it.held.is_empty());
        self.count_if(was_cut_short, "repeat after a crash or a timeout");
        let was_there = |uid| this.held.iter().any(|it| it.uid == uid && it.is_prior);
        // Tries that overlap cannot know which of them will be acknowledged, and leave twins.
        let answered = earlier.filter(|other| other.ended.is_some_and(|at| at <= this.began));
        let is_made_elsewhere = facts.changes[..number].iter().any(|other| {
            other.key == this.key && other.held.iter().any(|it| it.uid == uid && !it.is_prior)
        });
        // A repeat must return the acknowledged uid, unless its agent has that uid only
        // provisionally, and an earlier try made the uid that it returned instead.
        let binds = |told: Uid| {
            let mut versions = this.held.iter().filter(|it| it.uid == told && it.is_prior);
            versions.any(|it| it.is_confirmed || !is_made_elsewhere)
        };
        let is_known = answered.filter_map(Change::acknowledged_uid).any(binds);
        let again = format_args!("a repeat of the create of {} has made {uid}", this.name);
        // A try that began later may have been answered sooner.
        let mut others = facts.changes.iter().enumerate().filter(|(other, _)| *other != number);
        let is_old = was_there(uid) || others.any(|(_, it)| it.acknowledged_uid() == Some(uid));
        self.require(!is_known || is_old, "G4", again);
    }
}
