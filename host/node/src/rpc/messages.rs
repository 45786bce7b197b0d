//! The calls between agents, as JSON. Unknown fields are ignored, outside a VM's entry, and a call
//! that is not understood fails alone.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use shoal_cluster::{Attempt, CreateKey, EndedQuery, Record};
use shoal_model::image_cache::CachedImage;
use shoal_model::policy::PolicyChoice;
use shoal_model::pull::PullProgress;
use shoal_model::{Digest, Event, Name, Rejection, Resources, Sizing, Timestamp, Uid, VmSpec};

use super::payloads::{
    Bytes, DialBack, LoanRefusal, LoanRequest, RelayedCall, ResizeRefusal, Tally,
};
use crate::error::Result;

/// A message takes no more records once it is this large.
pub(crate) const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Are you there and ready?
    Ping,
    /// I am ready. Are you?
    Hello,
    /// Which start of the agent is this?
    Run,
    /// Dial me afresh, and say how that went and what time it is.
    DialBack,
    /// You do not know me, but a member that you know has let me in.
    Introduce { records: Vec<Record> },
    /// Answer this if it is for you, and else pass it on.
    Relay(RelayedCall),
    /// Store these.
    Push { records: Vec<Record>, events: Vec<Event> },
    /// Store these, unless another live uid has their name.
    Keep { records: Vec<Record> },
    /// Store these, unless their object is deleted or has an edit that `seen` lacks.
    PushIfUnchanged { seen: Record, records: Vec<Record> },
    /// What has come of this create?
    Attempts(CreateKey),
    /// Send what you have under this name, and on these uids.
    Lookup { kind: String, name: String, uids: Vec<Uid> },
    /// Set room aside for a moment, or with `dry_run` only say whether you would.
    Hold {
        host: Name,
        uid: Uid,
        #[serde(deserialize_with = "shoal_model::exact")]
        spec: Arc<VmSpec>,
        dry_run: bool,
        /// If the host has more other VMs than this, hold nothing and say so.
        most_vms: Option<u32>,
    },
    /// Give back the room that you hold for this VM.
    Release { host: Name, uid: Uid },
    /// Set room aside for this VM's new size for a moment, or with `dry_run` only say whether you
    /// would.
    Resize { uid: Uid, sizing: Sizing, dry_run: bool },
    /// Answer the assignment among these records.
    Admit { uid: Uid, records: Vec<Record> },
    /// How long have you had this VM?
    Age { uid: Uid },
    /// What is the fingerprint of your ledger?
    Fingerprint,
    /// Here is one round of comparing our records.
    Compare { question: Bytes },
    /// Send the records of these uids.
    Fetch { uids: Vec<Uid> },
    /// Send your next events after this one.
    Events { after: Option<(Timestamp, String)> },
    /// Send a piece of this plugin's code.
    Blob { digest: Digest, piece: u32 },
    /// Get this code from me, and keep it.
    FetchCode { digest: Digest },
    /// Fetch and load this policy, and do not use it yet.
    TryPolicy { choice: PolicyChoice },
    /// Use the policy in this record, and send your advert.
    UsePolicy { record: Record },
    /// Begin this pull, unless you have, and say how far it is.
    Pull { id: Name, host: Name, provider: Name, image: String },
    /// What does this provider's image cache hold?
    ListImages { host: Name, provider: Name },
    /// Remove the images that no VM needs, and name them.
    PruneImages {
        host: Name,
        provider: Name,
        dry_run: bool,
        /// Whom the event is to name.
        account: Option<Name>,
    },
    /// You are this offer's first keeper: take this VM, if there is room.
    Lend(Box<LoanRequest>),
    /// Send the records of VMs that ended with you.
    Ended(EndedQuery),
    /// What has the shadow made of your decisions?
    Tally,
    /// Name your latest decisions that a policy made.
    ListDecisions { limit: u16 },
    /// Send your decisions on these VMs, and stop once you have this many bytes.
    Decisions { uids: Vec<Uid>, bytes: usize },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Response {
    Done,
    /// The agent is not ready for this request yet.
    Starting,
    /// The caller is no longer a member, as this record shows.
    Departed(Record),
    /// The caller is not known to be a member.
    Stranger,
    Run(u64),
    DialledBack(DialBack),
    Failed(String),
    /// The answer of a relayed call's target.
    Relayed(Box<RawValue>),
    /// The relay cannot reach the target, though another may.
    NoWay(String),
    Records(Vec<Record>),
    Attempts {
        attempts: Vec<Attempt>,
        records: Vec<Record>,
    },
    /// Nothing was stored, because of this uid.
    Taken {
        by: Uid,
    },
    /// Like `Taken`, from a keeper that has stored the refused create too.
    Contested {
        by: Uid,
    },
    Held {
        size: Resources,
    },
    /// The host has room, but also more VMs than the placer knew of.
    Fuller {
        vms: u32,
        used: Resources,
    },
    Declined {
        rejection: Rejection,
        /// What the VM would take, where only other VMs are in its way.
        size: Option<Resources>,
    },
    NotResized(ResizeRefusal),
    Age(Option<Duration>),
    Fingerprint(u64),
    Compared {
        answer: Bytes,
    },
    /// `served` counts the uids, from the first, that fitted.
    Fetched {
        records: Vec<Record>,
        served: usize,
    },
    Events(Vec<Event>),
    Piece(Option<Bytes>),
    BadPolicy(String),
    Pulled(PullProgress),
    Images(Result<Vec<CachedImage>, String>),
    NotLent(LoanRefusal),
    /// Each VM as JSON, newest first.
    Ended {
        bodies: Vec<String>,
        has_more: bool,
    },
    Tally(Tally),
    DecisionList(Vec<(Timestamp, Uid)>),
    /// Each decision as JSON, so that one which cannot be read spoils no other.
    Decisions(Vec<String>),
}

impl Request {
    pub(crate) fn push(records: Vec<Record>) -> Self {
        Self::Push { records, events: Vec::new() }
    }

    /// How long a peer that still answers pings may take.
    pub(super) fn time_limit(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Hold { .. } => 5,
            // A large plugin is fetched and compiled.
            Self::FetchCode { .. } | Self::TryPolicy { .. } | Self::UsePolicy { .. } => 300,
            // Large files are slow to remove, and a provider's call may take a minute.
            Self::PruneImages { .. } => 90,
            _ => 30,
        })
    }

    /// Whether a new VM waits for the answer, and another member could give it.
    pub(super) fn holds_up_placing(&self) -> bool {
        matches!(self, Self::Keep { .. } | Self::Hold { .. })
    }

    /// Whether an agent must have caught up before it answers.
    pub(super) fn needs_ready(&self) -> bool {
        matches!(
            self,
            Self::Ping
                | Self::Hello
                | Self::Keep { .. }
                | Self::PushIfUnchanged { .. }
                | Self::Hold { .. }
                | Self::Resize { .. }
                | Self::Admit { .. }
        )
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("messages have only text keys")
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use shoal_kit::frozen::{loss, peer_messages, releases};

    use super::*;

    fn check<T: Serialize + DeserializeOwned>(kind: &str) {
        for old in releases().iter().flat_map(|release| peer_messages(release, kind)) {
            let read = serde_json::from_str::<T>(&old.to_string());
            let new = serde_json::json!(read.unwrap_or_else(|error| panic!("{old}: {error}")));
            assert_eq!(loss(&old, &new), None, "{old}");
        }
    }

    #[test]
    fn the_messages_of_each_release_are_read_and_written_alike() {
        check::<Request>("call");
        check::<Response>("answer");
    }
}
