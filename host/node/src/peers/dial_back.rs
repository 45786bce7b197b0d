//! Tests the way from a peer to this agent. A link hides a closed one, since either side may dial.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_cluster::Fleet;
use shoal_model::{MemberId, Name, Timestamp};

use super::{Request, Response};
use crate::{Contact, Node, Silence};

/// What a peer found when it dialled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DialBack {
    /// None if it got through, or the caller is outbound only.
    pub fault: Option<String>,
    /// By the peer's clock.
    pub now: Timestamp,
}

pub enum Echo {
    /// It does not answer as a peer.
    Silent(Silence),
    /// It answers, but did not say how dialling went.
    Unasked(Silence),
    Answered(DialBack),
}

impl Contact {
    /// Every member, by name.
    pub fn of_all(fleet: &Fleet) -> Vec<(Name, Self)> {
        let mut all = Vec::from_iter(fleet.members().map(|(member, known)| {
            let address = fleet.advert(member).and_then(|advert| advert.address.clone());
            (known.name.clone(), Self { member, key: known.key, address })
        }));
        all.sort_by(|(one, _), (other, _)| one.cmp(other));
        all
    }
}

impl Node {
    pub fn contacts(&self) -> Vec<(Name, Contact)> {
        Contact::of_all(&self.state.lock().index.fleet)
    }

    pub async fn ask_to_dial_back(self: &Arc<Self>, peer: MemberId) -> Echo {
        if let Err(silence) = self.call(peer, Request::Ping).await {
            return Echo::Silent(silence);
        }
        match self.call(peer, Request::DialBack).await {
            Ok(Response::DialledBack(found)) => Echo::Answered(found),
            Ok(_) => Echo::Unasked(Silence("its answer is not understood".into())),
            Err(silence) => Echo::Unasked(silence),
        }
    }

    /// It dials only the address that the ledger has for the caller.
    pub(super) async fn dial_back(&self, caller: MemberId) -> DialBack {
        let fault = match self.contact(caller).filter(|contact| contact.address.is_some()) {
            Some(contact) => self.world.network.knock(&contact).await.err(),
            None => None,
        };
        DialBack { fault: fault.map(|silence| silence.0), now: self.now() }
    }
}
