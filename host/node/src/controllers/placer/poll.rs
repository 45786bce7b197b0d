//! Gets every member's word before marking a withdrawn create, or a deleted VM that may be busy.
//!
//! Even an outbound-only member must be asked. While it was cut off it may have acknowledged an
//! update, and so have the only vouch. A member that has the withdrawal writes no vouch, so its
//! word is final. Each is asked once, and they need never be in sight at the same time.

use futures::future::join_all;
use shoal_cluster::kinds::{Deletion, Vouch};
use shoal_cluster::{Index, Marks, Record, VmEntry, Write};
use shoal_model::{MemberId, Uid};

use super::Placer;
use super::step::Recovery;
use crate::error::{NodeError, Result};
use crate::rpc::{Request, Response};
use crate::rules::{is_known_to_lack, rejoined_hosts};

impl Placer {
    pub(super) async fn mark_after_poll(&self, uid: Uid) -> Result<()> {
        // This comes first, so that the poll hears of a copy that such a host has just adopted.
        if may_yet_be_adopted(&self.ledger.index(), uid) {
            return Err(NodeError::Unavailable("a host has yet to list its VMs".into()));
        }
        self.poll_members(uid).await?;
        if !self.unpolled_members(uid).is_empty() {
            return Err(NodeError::Unavailable("a member has not answered".into()));
        } else if !self.needs(uid, &Recovery::MarkAfterPoll) {
            return Ok(());
        }
        let record = {
            let index = self.ledger.index();
            // A replica that a host has started may have taken a job, though its pool never counted
            // it.
            let started = index.vm(uid).filter(|entry| {
                entry.owner().is_some() && !entry.deleting && entry.has_copy(&index.fleet)
            });
            match started {
                Some(entry) if may_count_after_all(&index, entry) => Record::new(uid, &Vouch {}),
                Some(_) => Record::new(uid, &Deletion { at: self.rt.now(), is_graceful: true }),
                None => Marks::of(uid),
            }
        };
        self.replicator.publish(Write::of([record])).await
    }

    /// Forgets the polls of VMs that have been marked or vouched for.
    pub(crate) fn forget_settled_polls(&self) {
        let index = self.ledger.index();
        self.polled.lock().retain(|uid, _| index.vm(*uid).is_some_and(|entry| !entry.is_live()));
    }

    /// Trades the VM's records with each member in sight that has not had them yet.
    async fn poll_members(&self, uid: Uid) -> Result<()> {
        let mut members = self.unpolled_members(uid);
        members.retain(|member| self.peers.sees(*member));
        if members.is_empty() {
            return Ok(());
        }
        let push = Request::push(self.ledger.bundle(uid).await?);
        let ask = async |member: MemberId| {
            self.peers.call(member, push.clone()).await.ok()?;
            match self.peers.call(member, Request::Fetch { uids: vec![uid] }).await {
                Ok(Response::Fetched { records, .. }) => Some((member, records)),
                _ => None,
            }
        };
        let answers = join_all(members.into_iter().map(&ask)).await;
        let (heard, records): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
        self.ledger.merge(records.concat()).await?;
        self.polled.lock().entry(uid).or_default().extend(heard);
        Ok(())
    }

    fn unpolled_members(&self, uid: Uid) -> Vec<MemberId> {
        let (mut members, polled) = (self.peers.view().other_members(), self.polled.lock());
        members.retain(|member| polled.get(&uid).is_none_or(|heard| !heard.contains(member)));
        members
    }
}

/// Whether a pool's VM that has run may count, though its create was refused. Its pool then keeps
/// the better of it and its twin. It must take its name from no VM outside the pool.
fn may_count_after_all(index: &Index, entry: &VmEntry) -> bool {
    let Some((head, owner)) = entry.head.as_ref().zip(entry.owner()) else { return false };
    let holder = index.vm_named(&head.name).filter(|(_, holder)| holder.is_live());
    owner.pool.is_some()
        && entry.copies().any(|(_, copy)| copy.has_run && copy.yielded.is_none())
        && holder.is_none_or(|(_, twin)| twin.owner().is_some_and(|its| its.uid == owner.uid))
}

/// Whether a host that has joined again may still find a VM that is to finish its work.
fn may_yet_be_adopted(index: &Index, uid: Uid) -> bool {
    let Some(entry) = index.vm(uid).filter(|entry| entry.may_finish) else { return false };
    rejoined_hosts(&index.fleet, entry).any(|name| {
        let host = index.fleet.hosts().get(name).map(|advertised| &advertised.host);
        host.is_none_or(|host| !host.providers.iter().all(|it| is_known_to_lack(host, it, uid)))
    })
}
