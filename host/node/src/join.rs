//! Founding a cluster, inviting, and putting a new key on the member list.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_cluster::kinds::{Advert, Invitation, Member, Seat, Sponsor, Token};
use shoal_cluster::{Body, Marks, Record, Write};
use shoal_model::account::Roles;
use shoal_model::{Digest, MemberId, Name, Subject, Timestamp, Uid, plural};

use crate::error::{NodeError, Result};
use crate::{Node, Stored};

/// Gossip's digest must hold every member twice during a rolling restart.
const MAX_MEMBERS: usize = 500;

/// What a would-be member says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub name: Name,
    /// The digest of its public key.
    pub key: Digest,
    /// None if it is outbound only.
    pub address: Option<String>,
    pub remotes: Vec<Name>,
    /// Take the place of the member that has this name, whose directory is lost.
    #[serde(default)]
    pub replace: bool,
}

/// What a new member needs in order to find its peers. Repair brings the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub records: Vec<Record>,
}

pub(crate) fn member_records(
    uid: Uid,
    request: &JoinRequest,
    sponsor: Option<Sponsor>,
    now: Timestamp,
) -> Vec<Record> {
    let member = Member { name: request.name.clone(), key: request.key, joined_at: now, sponsor };
    let advert = Advert { address: request.address.clone(), ..Advert::default() };
    vec![Record::new(uid, &member), Record::new(uid, &advert)]
}

/// The ledger of a new cluster: its first member, and the first account's token.
pub fn founding_records(
    origin: u64,
    founder: &JoinRequest,
    account: Name,
    token: &str,
    now: Timestamp,
) -> Vec<Record> {
    let mut records = member_records(Uid { origin, counter: 1 }, founder, None, now);
    let (hash, roles, created_by, expires_at) = (Digest::of(token), Roles::admin(), None, None);
    let token = Token {
        account,
        hash,
        roles,
        generation: 1,
        created_at: now,
        created_by,
        expires_at,
        request: None,
        writer: None,
        first: None,
    };
    records.push(Record::new(Uid { origin, counter: 2 }, &token));
    records
}

impl Node {
    /// Lets `uses` hosts that know `secret` join through any member, and returns the expiry. A
    /// repeat with the same secret adds neither uses nor time.
    pub async fn invite(
        self: &Arc<Self>,
        secret: &str,
        uses: u32,
        ttl: Duration,
    ) -> Result<Stored<Timestamp>> {
        if self.some_addresses().is_empty() {
            return Err(NodeError::Unavailable(format!(
                "{} is outbound only and sees no member that listens, so there is none to join \
                 through; run `shoal invite` on such a member, or wait until one is in sight",
                self.name()
            )));
        }
        // Tries that do not see each other still write one record, so they share its seats.
        let hash = Digest::of(secret);
        let uid = Uid::of_digest(&hash);
        self.refresh(Invitation::KIND, &hash.hex(), Vec::new()).await?;
        if let Some(Invitation { expires_at, .. }) = Record::find(&self.bundle(uid).await?) {
            let copies = self.acknowledge(&hash.hex(), uid).await?;
            return Ok(Stored { value: expires_at, copies });
        }
        let invitation = Invitation { hash, uses, expires_at: self.now().plus(ttl) };
        let message = format!("invited {} until {}", plural(uses, "host"), invitation.expires_at);
        let write = Write::of([Record::new(uid, &invitation)]).with_event(self.event(
            Subject::cluster(),
            "invited",
            message,
        ));
        let copies = self.replicate(&invitation.hash.hex(), write).await?;
        Ok(Stored { value: invitation.expires_at, copies })
    }

    /// The addresses of this agent, if it listens, and of a few others in sight.
    pub fn some_addresses(&self) -> Vec<String> {
        let mut peers = self.peers_in_sight(&self.state.lock());
        // A newcomer beside an outbound-only agent can dial what that one can.
        peers.sort_by_key(|peer| self.is_outbound_only() && !self.world.network.is_linked(*peer));
        let others = peers.into_iter().filter_map(|peer| self.contact(peer)?.address);
        self.config.address.clone().into_iter().chain(others).take(3).collect()
    }

    /// Refuses an address at which a member with another name answers.
    fn check_address(&self, JoinRequest { name, address, .. }: &JoinRequest) -> Result<()> {
        let state = self.state.lock();
        let fleet = &state.index.fleet;
        let rival = fleet.members().find(|(id, member)| {
            let is_there = fleet.advert(*id).is_some_and(|advert| advert.address == *address);
            is_there && member.name != *name && self.sees(&state, *id)
        });
        match rival.zip(address.as_ref()) {
            Some(((_, rival), address)) => Err(NodeError::Conflict(format!(
                "the member {} is at {address}; give this host another `listen` or `advertise`",
                rival.name
            ))),
            None => Ok(()),
        }
    }

    /// Adds a member. Asking again with the same `receipt`, a secret of the applicant's own,
    /// uses no more of the invitation. The key would not do, since anyone can name it.
    pub async fn admit_member(
        self: &Arc<Self>,
        secret: &str,
        receipt: &str,
        request: JoinRequest,
    ) -> Result<Welcome> {
        let (node, hash, holder) = (self.clone(), Digest::of(secret), Digest::of(receipt));
        self.take_request(async move {
            let (uid, invitation) = node.find_invitation(hash).await?;
            node.refresh(Member::KIND, &request.name, Vec::new()).await?;
            let is_enrolled = node.is_enrolled(&request)?;
            let earlier = node.predecessor(&request).await?;
            node.check_address(&request)?;
            let seat = node.take_seat(uid, &invitation, holder).await?;
            if !is_enrolled {
                if let Some(member) = earlier {
                    node.dismiss(member, false).await?;
                }
                let uid = node.new_uid();
                let sponsor = node.sponsor(uid, &request.name, &request.key);
                let records = member_records(uid, &request, Some(sponsor), node.now());
                if !matches!(node.take_name(records).await, Ok(Ok(_)))
                    && !node.is_member(&request.key)
                {
                    node.withdraw(vec![Marks::of(seat)], &[]).await;
                    node.is_enrolled(&request)?;
                    return Err(NodeError::Unavailable(
                        "the member could not be stored; try again".into(),
                    ));
                }
                let event = node.event(
                    Subject::host(&request.name),
                    "joined",
                    format!("joined through {}", node.name()),
                );
                node.tell(event).await;
            }
            node.welcome().await
        })
        .await
    }

    async fn find_invitation(self: &Arc<Self>, hash: Digest) -> Result<(Uid, Invitation)> {
        let deny = |cause: String| {
            NodeError::Denied(format!("{cause}; make a new one with `shoal invite`"))
        };
        let read = async || {
            let records = self.read_named(Invitation::KIND.into(), hash.hex(), Vec::new()).await?;
            Ok::<_, NodeError>(
                records.iter().find_map(|record| Some((record.uid, record.read::<Invitation>()?))),
            )
        };
        if read().await?.is_none() {
            self.refresh_secret(Invitation::KIND, hash).await?;
        }
        let (uid, invitation) = read()
            .await?
            .ok_or_else(|| deny("this cluster does not know the invitation".into()))?;
        if invitation.expires_at <= self.now() {
            return Err(deny(format!("the invitation expired at {}", invitation.expires_at)));
        }
        Ok((uid, invitation))
    }

    /// Whether the key is already a member's; an error if it is not and cannot become one.
    fn is_enrolled(&self, request: &JoinRequest) -> Result<bool> {
        let fleet = &self.state.lock().index.fleet;
        if let Some((_, member)) = fleet.member(MemberId::of_key(&request.key)) {
            if (&member.name, member.key) == (&request.name, request.key) {
                return Ok(true);
            }
            let message = format!(
                "this directory already joined as {}; use that name, or an empty directory",
                member.name
            );
            return Err(NodeError::Conflict(message));
        }
        if fleet.has_departed(MemberId::of_key(&request.key)) {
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
                let message = format!(
                    "the host name {name} belongs to agent {}; choose another, with --name or in agent.toml{hint}",
                    owner.name
                );
                return Err(NodeError::Conflict(message));
            }
        }
        if fleet.members().len() >= MAX_MEMBERS {
            return Err(NodeError::Conflict(format!(
                "the cluster is full at {MAX_MEMBERS} members; make room with `shoal host forget`, or start another cluster and join the two with `shoal offer`"
            )));
        }
        Ok(false)
    }

    /// The member whose place an applicant takes.
    async fn predecessor(self: &Arc<Self>, request: &JoinRequest) -> Result<Option<MemberId>> {
        let earlier = {
            let fleet = &self.state.lock().index.fleet;
            let owner = fleet.owner_of(&request.name);
            owner.filter(|(_, owner)| owner.key != request.key).map(|(member, _)| member)
        };
        match earlier {
            Some(member) if self.answers(member).await => Err(NodeError::Conflict(format!(
                "the agent {} is running, so it cannot be replaced; stop it, or choose another name",
                request.name
            ))),
            earlier => Ok(earlier),
        }
    }

    /// Takes the first free use of an invitation, or the one that this holder took before.
    async fn take_seat(
        self: &Arc<Self>,
        invitation: Uid,
        terms: &Invitation,
        holder: Digest,
    ) -> Result<Uid> {
        for number in 0..terms.uses {
            let seat = Seat { invitation, number, holder };
            let known = self
                .read_named(Seat::KIND.into(), seat.name().unwrap_or_default(), Vec::new())
                .await?;
            match known.iter().find_map(|record| Some((record.uid, record.read::<Seat>()?))) {
                Some((uid, taken)) if taken.holder == holder => return Ok(uid),
                Some(_) => continue,
                None => {}
            }
            let uid = self.new_uid();
            if self.take_name(vec![Record::new(uid, &seat)]).await?.is_ok() {
                return Ok(uid);
            }
        }
        Err(NodeError::Denied(
            "the invitation is used up; make a new one with `shoal invite`".into(),
        ))
    }

    async fn welcome(&self) -> Result<Welcome> {
        let uids: Vec<_> = {
            let fleet = &self.state.lock().index.fleet;
            let members = fleet.members().filter_map(|(id, _)| Some(fleet.member(id)?.0));
            // Or the first peer that it meets could hand it the member that it replaces.
            members
                .chain(fleet.departures().filter_map(|(id, _)| Some(fleet.departure(id)?.0)))
                .collect()
        };
        Ok(Welcome { records: self.read_named(String::new(), String::new(), uids).await? })
    }
}
