//! Invitations, and their *seats*: one record for each use, whose name keepers give out only once.

use std::time::Duration;

use shoal_cluster::kinds::{Invitation, InvitationUse};
use shoal_cluster::{Body, Record, Write};
use shoal_model::{Digest, Subject, Timestamp, Uid, plural};

use super::MemberAdmission;
use crate::actor::Actor;
use crate::admission::Stored;
use crate::error::{NodeError, Result};

impl MemberAdmission {
    /// Lets `uses` hosts that know `secret` join through any member, and returns the expiry. A
    /// repeat with the same secret adds neither uses nor time.
    pub async fn invite(
        &self,
        actor: Actor,
        secret: &str,
        uses: u32,
        ttl: Duration,
    ) -> Result<Stored<Timestamp>> {
        if self.peers.some_addresses().is_empty() {
            return Err(NodeError::Unavailable(format!(
                "{} is outbound only and sees no member that listens, so there is none to join \
                 through; run `shoal invite` on such a member, or wait until one is in sight",
                self.rt.name()
            )));
        }
        // The uid follows from the secret, so tries that do not see each other still share one
        // record and its seats.
        let hash = Digest::of(secret);
        let (uid, name) = (Uid::of_digest(&hash), hash.hex());
        self.replicator.refresh(Invitation::KIND, &name, Vec::new()).await?;
        if let Some(Invitation { expires_at, .. }) = Record::find(&self.ledger.bundle(uid).await?) {
            let copies = self.replicator.acknowledge(&name, uid).await?;
            return Ok(Stored { value: expires_at, copies });
        }
        let invitation = Invitation { hash, uses, expires_at: self.rt.now().plus(ttl) };
        let message = format!("invited {} until {}", plural(uses, "host"), invitation.expires_at);
        let event = self.rt.event(Subject::cluster(), "invited", message).by(actor.account());
        let write = Write::of([Record::new(uid, &invitation)]).with_event(event);
        Ok(Stored {
            value: invitation.expires_at,
            copies: self.replicator.replicate(&name, write).await?,
        })
    }

    pub(super) async fn find_invitation(&self, hash: Digest) -> Result<(Uid, Invitation)> {
        let read = async || self.read_named::<Invitation>(hash.hex()).await;
        if read().await?.is_none() {
            self.replicator.refresh_secret(Invitation::KIND, hash).await?;
        }
        let (uid, invitation) = read()
            .await?
            .ok_or_else(|| invitation_error("this cluster does not know the invitation"))?;
        if invitation.expires_at <= self.rt.now() {
            return Err(invitation_error(&format!(
                "the invitation expired at {}",
                invitation.expires_at
            )));
        }
        Ok((uid, invitation))
    }

    /// Takes the first free seat of an invitation, or the one that this holder took before.
    pub(super) async fn take_seat(
        &self,
        invitation: Uid,
        uses: u32,
        holder: Digest,
    ) -> Result<Uid> {
        for number in 0..uses {
            let seat = InvitationUse { invitation, number, holder };
            match self.read_named::<InvitationUse>(seat.name().unwrap_or_default()).await? {
                Some((uid, taken)) if taken.holder == holder => return Ok(uid),
                Some(_) => continue,
                None => {}
            }
            let uid = self.rt.new_uid();
            if self.names.register(vec![Record::new(uid, &seat)]).await?.is_ok() {
                return Ok(uid);
            }
        }
        Err(invitation_error("the invitation is used up"))
    }

    async fn read_named<B: Body>(&self, name: String) -> Result<Option<(Uid, B)>> {
        let records = self.ledger.bundles_named(B::KIND.into(), name, Vec::new()).await?;
        Ok(records.iter().find_map(|record| Some((record.uid, record.read()?))))
    }
}

fn invitation_error(cause: &str) -> NodeError {
    NodeError::Denied(format!("{cause}; make a new one with `shoal invite`"))
}
