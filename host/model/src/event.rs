//! Things that happened, for people to read.

use serde::{Deserialize, Serialize};

use crate::{Digest, Name, Timestamp, Uid, clip};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Normal,
    Warning,
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// One of [`KINDS`](Self::KINDS).
    pub kind: String,
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
}

impl Subject {
    pub const KINDS: [&str; 9] =
        ["vm", "pool", "task", "image", "offer", "host", "policy", "plugin", "cluster"];

    pub fn of(kind: &str, name: &Name, uid: Uid) -> Self {
        Self { kind: kind.into(), name: name.clone(), uid: Some(uid) }
    }

    pub fn vm(name: &Name, uid: Uid) -> Self {
        Self::of("vm", name, uid)
    }

    pub fn host(name: &Name) -> Self {
        Self { kind: "host".into(), name: name.clone(), uid: None }
    }

    pub fn cluster() -> Self {
        Self { kind: "cluster".into(), name: "settings".parse().expect("a valid name"), uid: None }
    }

    pub fn plugin(name: &Name) -> Self {
        Self { kind: "plugin".into(), name: name.clone(), uid: None }
    }

    pub fn policy(name: &Name) -> Self {
        Self { kind: "policy".into(), name: name.clone(), uid: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The same for repeats, which raise `count`.
    pub id: String,
    #[serde(rename = "type")]
    pub severity: Severity,
    #[serde(flatten)]
    pub subject: Subject,
    pub reason: String,
    pub message: String,
    /// The agent that saw it.
    pub agent: Name,
    pub count: u64,
    pub last_at: Timestamp,
}

impl Event {
    pub fn new(
        severity: Severity,
        subject: Subject,
        reason: &str,
        message: String,
        agent: Name,
        now: Timestamp,
    ) -> Self {
        let message = clip(message, 1024);
        let uid = subject.uid.unwrap_or(Uid::MIN).to_bytes();
        let [kind, name, word, text, by] =
            [&*subject.kind, &*subject.name, reason, &*message, &*agent].map(str::as_bytes);
        let mut id = Digest::of_parts(&[kind, name, &uid, word, text, by]).hex();
        id.truncate(16);
        Self {
            id,
            severity,
            subject,
            reason: reason.into(),
            message,
            agent,
            count: 1,
            last_at: now,
        }
    }
}
