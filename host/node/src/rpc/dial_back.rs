//! Tests whether a peer can dial this agent. A link does not show that, since either side may
//! have dialled it.

use std::sync::Arc;

use shoal_model::MemberId;

use super::Peers;
use super::messages::{Request, Response};
use super::payloads::DialBack;
use crate::world::Silence;

/// The outcome of asking a peer to dial back.
pub enum Echo {
    /// The peer does not answer at all.
    Silent(Silence),
    /// The peer answers pings, but did not say how dialling went.
    Unasked(Silence),
    Answered(DialBack),
}

impl Peers {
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

    /// Dials only the address that the ledger has for the caller, so that no caller can aim this
    /// agent elsewhere.
    pub(super) async fn dial_back(&self, caller: MemberId) -> DialBack {
        let fault = match self.contact(caller).filter(|contact| contact.address.is_some()) {
            Some(contact) => self.network.test_dial(&contact).await.err(),
            None => None,
        };
        DialBack { fault: fault.map(|silence| silence.0), now: self.rt.now() }
    }
}
