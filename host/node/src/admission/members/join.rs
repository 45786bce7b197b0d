//! Puts a new key on the member list.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::Member;
use shoal_cluster::{Body, Fleet, Marks, Record};
use shoal_model::{Digest, MemberId, Subject, Uid};

use super::found::{JoinRequest, member_records};
use super::{MemberAdmission, Removal};
use crate::error::{NodeError, Result};
use crate::view::ClusterView;

/// The most members of a cluster. Gossip's digest must have room for every member twice, as during
/// a rolling restart.
const MAX_MEMBERS: usize = 500;

/// What a new member needs in order to find its peers. Repair brings the rest of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub records: Vec<Record>,
}

impl MemberAdmission {
    /// Adds a member. Asking again with the same `receipt`, a secret of the applicant's own, uses
    /// no more of the invitation. The applicant's key would not do for that, since anyone can name
    /// it.
    pub async fn join(
        self: &Arc<Self>,
        secret: &str,
        receipt: &str,
        request: JoinRequest,
    ) -> Result<Welcome> {
        let (this, hash, holder) = (self.clone(), Digest::of(secret), Digest::of(receipt));
        let change = async move {
            let (uid, invitation) = this.find_invitation(hash).await?;
            this.replicator.refresh(Member::KIND, &request.name, Vec::new()).await?;
            let has_joined = check_applicant(&this.ledger.index().fleet, &request)?;
            let predecessor = this.find_predecessor(&request).await?;
            check_address(&this.peers.view(), &request)?;
            let seat = this.take_seat(uid, invitation.uses, holder).await?;
            if !has_joined {
                if let Some(member) = predecessor {
                    this.remove(member, Removal::Replaced).await?;
                }
                this.add(&request, seat).await?;
            }
            this.build_welcome().await
        };
        self.gate.run(change).await
    }

    /// Stores the member, and gives its seat back if that fails.
    async fn add(&self, request: &JoinRequest, seat: Uid) -> Result<()> {
        let uid = self.rt.new_uid();
        let sponsor = self.peers.sponsor(uid, &request.name, &request.key);
        let records = member_records(uid, request, Some(sponsor), self.rt.now());
        if !matches!(self.names.register(records).await, Ok(Ok(_)))
            && !self.peers.is_member(&request.key)
        {
            self.names.withdraw(vec![Marks::of(seat)], &[]).await;
            // If another host has just taken the name, this gives the better error.
            check_applicant(&self.ledger.index().fleet, request)?;
            return Err(NodeError::Unavailable("the member could not be stored; try again".into()));
        }
        let message = format!("joined through {}", self.rt.name());
        self.replicator
            .publish_event(self.rt.event(Subject::host(&request.name), "joined", message))
            .await;
        Ok(())
    }

    /// The member whose place an applicant takes.
    async fn find_predecessor(&self, request: &JoinRequest) -> Result<Option<MemberId>> {
        let earlier = {
            let fleet = &self.ledger.index().fleet;
            let owner = fleet.owner_of(&request.name);
            owner.filter(|(_, owner)| owner.key != request.key).map(|(member, _)| member)
        };
        match earlier {
            Some(member) if self.peers.answers(member).await => Err(NodeError::Conflict(format!(
                "the agent {} is running, so it cannot be replaced; stop it, or choose another name",
                request.name
            ))),
            earlier => Ok(earlier),
        }
    }

    async fn build_welcome(&self) -> Result<Welcome> {
        let uids: Vec<_> = {
            let fleet = &self.ledger.index().fleet;
            let members = fleet.members().filter_map(|(id, _)| Some(fleet.member(id)?.0));
            // Without the departures, a peer that is behind could hand the newcomer the very member
            // that it replaces.
            let departures = fleet.departures().filter_map(|(id, _)| Some(fleet.departure(id)?.0));
            members.chain(departures).collect()
        };
        Ok(Welcome { records: self.ledger.bundles(uids).await? })
    }
}

/// Refuses an address at which a member with another name answers.
fn check_address(
    view: &ClusterView<'_>,
    JoinRequest { name, address, .. }: &JoinRequest,
) -> Result<()> {
    let fleet = &view.index.fleet;
    let rival = fleet.members().find(|(id, member)| {
        let is_there = fleet.advert(*id).is_some_and(|advert| advert.address == *address);
        is_there && member.name != *name && view.sees(*id)
    });
    match rival.zip(address.as_ref()) {
        Some(((_, rival), address)) => Err(NodeError::Conflict(format!(
            "the member {} is at {address}; give this host another `listen` or `advertise`",
            rival.name
        ))),
        None => Ok(()),
    }
}

/// Returns whether the applicant is a member already. Fails if the applicant cannot become one.
fn check_applicant(fleet: &Fleet, request: &JoinRequest) -> Result<bool> {
    let id = MemberId::of_key(&request.key);
    if let Some((_, member)) = fleet.member(id) {
        if (&member.name, member.key) == (&request.name, request.key) {
            return Ok(true);
        }
        return Err(NodeError::Conflict(format!(
            "this directory already joined as {}; use that name, or an empty directory",
            member.name
        )));
    }
    if fleet.has_departed(id) {
        let message = "this directory's key was taken off the member list; remove its joining.key, and join again";
        return Err(NodeError::Conflict(message.into()));
    }
    for name in std::iter::once(&request.name).chain(&request.remotes) {
        if let Some((_, owner)) = fleet.owner_of(name)
            && !(request.replace && owner.name == request.name)
        {
            let hint = match owner.name == request.name {
                true => ", or give --replace if this is that machine and it lost its directory",
                false => "",
            };
            return Err(NodeError::Conflict(format!(
                "the host name {name} belongs to agent {}; choose another, with --name or in agent.toml{hint}",
                owner.name
            )));
        }
    }
    if fleet.members().len() >= MAX_MEMBERS {
        return Err(NodeError::Conflict(format!(
            "the cluster is full at {MAX_MEMBERS} members; make room with `shoal host forget`, or start another cluster and join the two with `shoal offer`"
        )));
    }
    Ok(false)
}
