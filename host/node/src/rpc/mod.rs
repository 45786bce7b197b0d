//! Calls between agents, and what those calls show about who is in sight.
//!
//! This is the only code that changes [`Membership`]. Others read it through [`Peers::view`].

mod call;
mod dial_back;
mod gossip;
mod introduce;
mod messages;
mod payloads;
mod relays;
mod route;
mod serve;
mod sight;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use shoal_cluster::Gossip;
use shoal_membership::Membership;
use shoal_model::{Digest, MemberId, Name, Timestamp};
use tokio::time::sleep;

use crate::error::Result;
use crate::ledger::Ledger;
use crate::runtime::{Runtime, Signal, instant};
use crate::view::ClusterView;
use crate::world::{Contact, Network, Seal, Silence, World};
pub use dial_back::Echo;
pub(crate) use messages::{MESSAGE_BYTES, Request, Response};
pub use payloads::{Borrower, DialBack};
pub(crate) use payloads::{Bytes, Declined, LoanRefusal, LoanRequest, ResizeRefusal, Tally};
use relays::Relays;
use route::Route;
pub(crate) use serve::Handler;

/// The longest that a request waits for this agent to catch up after an absence.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// How many addresses a newcomer is given to dial.
const LISTED_ADDRESSES: usize = 3;

pub struct Peers {
    pub(crate) signals: PeerSignals,
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    network: Arc<dyn Network>,
    seal: Arc<dyn Seal>,
    handler: OnceLock<Weak<dyn Handler>>,
    membership: RwLock<Membership>,
    routes: Mutex<BTreeMap<MemberId, Route>>,
    relays: Mutex<Relays>,
    gossip: Mutex<Option<Arc<Gossip>>>,
}

#[derive(Default)]
pub(crate) struct PeerSignals {
    /// The members, or those in sight, have changed.
    pub(crate) recounted: Signal,
    pub(crate) came_into_sight: Signal<MemberId>,
    /// A peer has said that it is ready, whether or not it was in sight before.
    pub(crate) greeted: Signal<MemberId>,
    /// A peer has stopped placing its queued VMs, or has begun again.
    pub(crate) stall_changed: Signal,
}

impl Peers {
    pub(crate) fn new(rt: &Arc<Runtime>, ledger: &Arc<Ledger>, world: &World) -> Arc<Self> {
        Arc::new(Self {
            signals: PeerSignals::default(),
            rt: rt.clone(),
            ledger: ledger.clone(),
            network: world.network.clone(),
            seal: world.seal.clone(),
            handler: OnceLock::new(),
            membership: RwLock::new(Membership::new(rt.me, rt.config.address.is_some())),
            routes: Mutex::default(),
            relays: Mutex::default(),
            gossip: Mutex::new(None),
        })
    }

    pub(crate) fn view(&self) -> ClusterView<'_> {
        ClusterView {
            me: self.rt.me,
            index: self.ledger.index(),
            membership: self.membership.read(),
        }
    }

    pub(crate) fn sees(&self, member: MemberId) -> bool {
        self.membership.read().sees(member)
    }

    /// Waits a little, if this agent is catching up after an absence.
    pub async fn wait_until_caught_up(&self) {
        let is_behind = || {
            let view = self.view();
            view.membership.sees_half() && !view.is_caught_up()
        };
        let began = instant();
        while is_behind() && instant() < began + CATCH_UP_TIMEOUT {
            sleep(CATCH_UP_TIMEOUT / 200).await;
        }
    }

    /// When a host's agent last answered this one, if it has since this one started.
    pub fn last_seen(&self, host: &Name) -> Option<Timestamp> {
        let view = self.view();
        let agent = view.index.fleet.hosts().get(host)?.agent;
        let silence = match view.sees(agent) {
            true => Duration::ZERO,
            false => instant() - view.membership.answered_at(agent)?,
        };
        Some(Timestamp(self.rt.now().0 - i64::try_from(silence.as_millis()).ok()?))
    }

    pub fn is_outbound_only(&self) -> bool {
        self.rt.config.address.is_none()
    }

    /// Whether a member has said that it is outbound only.
    pub fn is_outbound_peer(&self, peer: MemberId) -> bool {
        self.ledger.index().fleet.advert(peer).is_some_and(|advert| advert.address.is_none())
    }

    /// Whether a key is on the member list.
    pub fn is_member(&self, key: &Digest) -> bool {
        let fleet = &self.ledger.index().fleet;
        fleet.member(MemberId::of_key(key)).is_some_and(|(_, member)| member.key == *key)
    }

    /// Whether the other end of a link is a member. Nothing may be served to one that is not.
    pub fn is_listed(&self, peer: MemberId) -> bool {
        self.ledger.index().fleet.member(peer).is_some()
    }

    /// How to reach each member, by name.
    pub fn contacts(&self) -> Vec<(Name, Contact)> {
        Contact::of_all(&self.ledger.index().fleet)
    }

    pub(crate) fn contact(&self, member: MemberId) -> Option<Contact> {
        Contact::of(&self.ledger.index().fleet, member)
    }

    /// The contact for this agent's own link to a peer. An outbound-only agent dials only to gain
    /// a relay, so its contacts have no address.
    pub(crate) fn link_to(&self, member: MemberId) -> Result<Contact, Silence> {
        let contact = self.contact(member).ok_or_else(|| Silence("it is not a member".into()))?;
        Ok(Contact { address: contact.address.filter(|_| !self.is_outbound_only()), ..contact })
    }

    /// The addresses of this agent, if it listens, and of a few others in sight.
    pub fn some_addresses(&self) -> Vec<String> {
        let mut peers = self.view().peers_in_sight();
        // A newcomer beside an outbound-only agent can most likely dial what that agent can.
        peers.sort_by_key(|peer| self.is_outbound_only() && !self.network.is_linked(*peer));
        let others = peers.into_iter().filter_map(|peer| self.contact(peer)?.address);
        self.rt.config.address.clone().into_iter().chain(others).take(LISTED_ADDRESSES).collect()
    }

    fn with_route<T>(&self, peer: MemberId, visit: impl FnOnce(&mut Route) -> T) -> T {
        visit(self.routes.lock().entry(peer).or_default())
    }
}
