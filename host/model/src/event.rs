//! Things that happened, for people to read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Name, Timestamp, Uid, clip};

/// Whether an event is routine, or may need attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Normal,
    #[serde(other)]
    Warning,
}

/// What an event is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    /// One of [`KINDS`](Self::KINDS).
    pub kind: String,
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
}

impl Subject {
    pub const KINDS: [&str; 10] =
        ["vm", "pool", "task", "image", "offer", "host", "policy", "plugin", "account", "cluster"];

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

/// Something that happened in the cluster, with a count of its repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// The event's id. It is the same for repeats, which raise `count`.
    pub id: String,
    #[serde(rename = "type")]
    pub severity: Severity,
    #[serde(flatten)]
    pub subject: Subject,
    pub reason: String,
    pub message: String,
    /// The agent that saw the event.
    pub agent: Name,
    /// The account whose request caused the event, if a request did.
    #[serde(default)]
    pub account: Option<Name>,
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
            account: None,
            count: 1,
            last_at: now,
        }
    }

    /// Attributes the event to an account. The id changes too, so that the same action by two
    /// accounts makes two events.
    pub fn by(self, account: Option<Name>) -> Self {
        let Some(name) = &account else { return self };
        let id = Digest::of_parts(&[self.id.as_bytes(), name.as_bytes()]).hex()[..16].into();
        Self { id, account, ..self }
    }
}
