//! Makes a new member known to one that was away when it joined, with no go-between.
//!
//! The agent that lets a host in signs its member record. The CA's signature would not do, since a
//! forgotten agent still has the CA's key.

use shoal_cluster::Record;
use shoal_cluster::kinds::{Member, Sponsor};
use shoal_model::{Digest, MemberId, Name, Uid};

use super::Peers;
use super::messages::{Request, Response};
use crate::error::Result;

fn signed_text(uid: Uid, name: &Name, key: &Digest) -> Vec<u8> {
    format!("shoal member {uid} {name} {key}").into_bytes()
}

impl Peers {
    /// This agent's signature for a new member's record.
    pub(crate) fn sponsor(&self, uid: Uid, name: &Name, key: &Digest) -> Sponsor {
        Sponsor { member: self.rt.me, seal: self.seal.sign(&signed_text(uid, name, key)) }
    }

    /// The chain of member records that leads to this agent's own, oldest sponsor first.
    pub(super) async fn introduction(&self) -> Result<Request> {
        let mut uids: Vec<_> = {
            let fleet = &self.ledger.index().fleet;
            let chain = std::iter::successors(fleet.member(self.rt.me), |(_, member)| {
                fleet.member(member.sponsor.as_ref()?.member)
            });
            chain.take(fleet.members().len()).map(|(uid, _)| uid).collect()
        };
        let mut records = Vec::new();
        while let Some(uid) = uids.pop() {
            records.extend(self.ledger.bundle(uid).await?);
        }
        Ok(Request::Introduce { records })
    }

    /// Answers a caller that is not on the member list.
    pub(super) async fn answer_stranger(&self, from: MemberId, request: Request) -> Response {
        let departure = self.ledger.index().fleet.departure(from).map(|(uid, _)| uid);
        if let Some(uid) = departure {
            let record = self.ledger.bundle(uid).await.ok().and_then(|mut records| records.pop());
            return record.map_or(Response::Starting, Response::Departed);
        }
        let Request::Introduce { records } = request else { return Response::Stranger };
        // Only member records are taken. The caller can send the rest once it is a member.
        for record in records.into_iter().filter(|record| self.is_sponsored(record)) {
            self.ledger.merge(vec![record]).await.ok();
        }
        if self.is_listed(from) {
            return Response::Done;
        }
        tracing::warn!("refused a peer, {from}: no member that this agent knows has let it in");
        Response::Stranger
    }

    fn is_sponsored(&self, record: &Record) -> bool {
        let Some(Member { name, key, sponsor: Some(sponsor), .. }) = record.read() else {
            return false;
        };
        let signer = self.seal.signer(&sponsor.seal, &signed_text(record.uid, &name, &key));
        signer.is_some_and(|key| self.is_member(&key))
    }
}
