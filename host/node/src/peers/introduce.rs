//! Lets a new member be known to one that was away when it joined, with no go-between.
//!
//! The agent that lets a host in signs its member record. The CA's signature would not do, since a
//! forgotten agent still has that key.

use std::sync::Arc;

use shoal_cluster::Record;
use shoal_cluster::kinds::{Member, Sponsor};
use shoal_model::{Digest, MemberId, Name, Uid};

use super::{Request, Response};
use crate::Node;
use crate::error::Result;

fn statement(uid: Uid, name: &Name, key: &Digest) -> Vec<u8> {
    format!("shoal member {uid} {name} {key}").into_bytes()
}

impl Node {
    pub(crate) fn sponsor(&self, uid: Uid, name: &Name, key: &Digest) -> Sponsor {
        Sponsor { member: self.me, seal: self.world.seal.sign(&statement(uid, name, key)) }
    }

    /// This agent's own records, after those of whoever let it in, and so on back.
    pub(super) async fn introduction(&self) -> Result<Request> {
        let mut uids: Vec<_> = {
            let fleet = &self.state.lock().index.fleet;
            let line = std::iter::successors(fleet.member(self.me), |(_, member)| {
                fleet.member(member.sponsor.as_ref()?.member)
            });
            line.take(fleet.members().len()).map(|(uid, _)| uid).collect()
        };
        let mut records = Vec::new();
        while let Some(uid) = uids.pop() {
            records.extend(self.bundle(uid).await?);
        }
        Ok(Request::Introduce { records })
    }

    /// Answers a caller that is not on the member list.
    pub(super) async fn meet_stranger(
        self: &Arc<Self>,
        from: MemberId,
        request: Request,
    ) -> Response {
        let departure = self.state.lock().index.fleet.departure(from).map(|(uid, _)| uid);
        if let Some(uid) = departure {
            let record = self.bundle(uid).await.ok().and_then(|mut records| records.pop());
            return record.map_or(Response::Starting, Response::Departed);
        }
        let Request::Introduce { records } = request else { return Response::Stranger };
        // Member records alone: the rest can come once it is one.
        for record in records.into_iter().filter(|record| self.is_sponsored(record)) {
            self.absorb(vec![record], Vec::new()).await.ok();
        }
        if self.is_listed(from) {
            return Response::Done;
        }
        tracing::warn!("refused a peer, {from}: no member that this agent knows has let it in");
        Response::Stranger
    }

    fn is_sponsored(&self, record: &Record) -> bool {
        let Some(member @ Member { sponsor: Some(_), .. }) = record.read() else { return false };
        let text = statement(record.uid, &member.name, &member.key);
        let signer = member.sponsor.and_then(|one| self.world.seal.signer(&one.seal, &text));
        signer.is_some_and(|key| self.is_member(&key))
    }
}
