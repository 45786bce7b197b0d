//! Changes the member list.

mod forget;
mod found;
mod invite;
mod join;

use std::sync::Arc;
use std::time::Duration;

use shoal_cluster::kinds::{Departure, Member};
use shoal_cluster::{Marks, Record, Write};
use shoal_model::upkeep::Service;
use shoal_model::{MemberId, Name, Subject};

use super::gate::Gate;
use super::settings::cordon_record;
use crate::actor::Actor;
use crate::error::{NodeError, Result};
use crate::ledger::Ledger;
use crate::replication::{NameRegistry, Replicator};
use crate::rpc::{Peers, Request};
use crate::runtime::Runtime;
use crate::services::Services;
pub use found::{JoinRequest, founding_records, refounding_records};
pub use join::Welcome;

/// How long a member that has just been removed gets to hear of that.
const NOTICE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct MemberAdmission {
    rt: Arc<Runtime>,
    ledger: Arc<Ledger>,
    peers: Arc<Peers>,
    replicator: Arc<Replicator>,
    names: Arc<NameRegistry>,
    gate: Arc<Gate>,
}

/// Why a member leaves the list.
enum Removal<'a> {
    /// This actor has forgotten the member, and so says that its VMs are gone.
    Forgotten(&'a Actor),
    /// The same machine is joining again, with a new key.
    Replaced,
}

impl MemberAdmission {
    pub(super) fn new(services: &Services, gate: &Arc<Gate>) -> Arc<Self> {
        Arc::new(Self {
            rt: services.rt.clone(),
            ledger: services.ledger.clone(),
            peers: services.peers.clone(),
            replicator: services.replicator.clone(),
            names: services.names.clone(),
            gate: gate.clone(),
        })
    }

    /// Takes a member off the list, and returns how many agents have its departure.
    async fn remove(&self, member: MemberId, removal: Removal<'_>) -> Result<usize> {
        let (name, write) = self.departure_of(member, removal)?;
        let (contact, notice) =
            (self.peers.link_to(member).ok(), Request::push(write.records.clone()));
        let copies = self.replicator.replicate(&name, write).await?;
        // The member gets no more pushes, and would otherwise learn of its removal only at its next
        // call.
        if let Some(contact) = contact {
            self.peers.call_contact(NOTICE_TIMEOUT, &contact, &notice).await;
        }
        Ok(copies)
    }

    fn departure_of(&self, member: MemberId, removal: Removal<'_>) -> Result<(Name, Write)> {
        let (fleet, forgotten) =
            (&self.ledger.index().fleet, matches!(removal, Removal::Forgotten(_)));
        let gone = || NodeError::Conflict("it was removed at the same moment".into());
        let (uid, Member { name, key, .. }) = fleet.member(member).ok_or_else(gone)?;
        // The operator's word covers the earlier members on the same machine too.
        let earlier = fleet
            .departures()
            .filter(|(_, left)| forgotten && !left.forgotten && left.name == *name);
        let departures = earlier.map(|(_, left)| left.key).chain([*key]).map(|key| {
            let departure = Departure { name: name.clone(), key, forgotten, restored: false };
            Record::new(self.rt.new_uid(), &departure)
        });
        let mut write = Write::of(departures.chain([Marks::of(uid)]));
        if let Removal::Forgotten(actor) = removal {
            // Its hosts are opened, so that no later machine inherits a cordon with the name.
            for (host, advertised) in fleet.hosts() {
                if advertised.agent == member && fleet.service(host) != Service::Open {
                    write.records.push(cordon_record(fleet, self.rt.me, host, Service::Open));
                }
            }
            let event = self.rt.warning(Subject::host(name), "forgotten", "forgotten".into());
            write.events.push(event.by(actor.account()));
        }
        Ok((name.clone(), write))
    }
}
