//! Gets every member's word on a withdrawn create, or on a deleted VM that may be busy somewhere.
//!
//! Even one that is outbound only must be asked: cut off, it may have acknowledged an update, and
//! have the only vouch. Each is asked once, so they need never be in sight at the same time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use shoal_cluster::Record;
use shoal_model::{MemberId, Uid};

use super::{Request, Response};
use crate::Node;
use crate::error::Result;

/// The members that have answered for each VM.
pub(super) type Canvassed = BTreeMap<Uid, BTreeSet<MemberId>>;

impl Node {
    /// So that a reply means that every agent in sight heeds the change.
    pub(crate) async fn tell_everyone(self: &Arc<Self>, records: Vec<Record>) {
        self.ask_everyone(Request::push(records)).await;
    }

    /// Trades a VM's records with each member in sight that has not had them yet, and returns
    /// whether all members now have.
    pub(crate) async fn canvass(self: &Arc<Self>, uid: Uid) -> Result<bool> {
        let unheard = || {
            let state = self.state.lock();
            let heard = state.peers.canvassed.get(&uid);
            let mut members = self.other_members(&state);
            members.retain(|member| heard.is_none_or(|heard| !heard.contains(member)));
            members
        };
        let mut members = unheard();
        members.retain(|member| self.sees(&self.state.lock(), *member));
        if !members.is_empty() {
            let push = Request::push(self.bundle(uid).await?);
            let ask = async |member: MemberId| {
                self.call(member, push.clone()).await.ok()?;
                match self.call(member, Request::Fetch { uids: vec![uid] }).await {
                    Ok(Response::Fetched { records, .. }) => Some((member, records)),
                    _ => None,
                }
            };
            let answers = join_all(members.into_iter().map(&ask)).await;
            let (heard, records): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
            self.absorb(records.concat(), Vec::new()).await?;
            self.state.lock().peers.canvassed.entry(uid).or_default().extend(heard);
        }
        Ok(unheard().is_empty())
    }

    pub(super) fn drop_old_canvasses(&self) {
        let state = &mut *self.state.lock();
        let is_open = |uid| state.index.vm(uid).is_some_and(|entry| !entry.is_live());
        state.peers.canvassed.retain(|uid, _| is_open(*uid));
    }
}
