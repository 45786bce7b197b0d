//! Dials each peer afresh, and has it dial back.

use std::sync::Arc;
use std::time::SystemTime;

use futures::future::join_all;
use shoal_model::checkup::Check;
use shoal_model::{Name, Timestamp};
use shoal_node::{Contact, DialBack, Echo, Node, Silence};

use super::clock::{self, ClockOffset};
use crate::link::{Probe, probe};
use crate::pki::TlsConfigs;

const PEER: &str = "peer";
const AT_ONCE: usize = 64;
const OPEN_THIS_HOST: &str = "open this host's port to the other members; or if the address is \
    wrong, set `advertise` in its agent.toml and restart the agent";

/// The results of dialling one peer, and of asking it to dial back.
struct DialResults<'a> {
    name: &'a Name,
    /// None if it is outbound only.
    probe: Option<Result<Probe, Silence>>,
    /// None if this host's agent is not running.
    echo: Option<Echo>,
    offset: Option<ClockOffset>,
}

/// The checks of the clock, and then those of the peers. `members` has this host among them.
pub(super) async fn check(
    tls: &TlsConfigs,
    me: &Name,
    members: Vec<(Name, Contact)>,
    node: Option<&Arc<Node>>,
) -> Vec<Check> {
    let (own, peers): (Vec<_>, Vec<_>) = members.into_iter().partition(|(name, _)| name == me);
    let own = own.first().map(|(_, contact)| contact).filter(|own| own.address.is_some());
    let mut results = Vec::new();
    for batch in peers.chunks(AT_ONCE) {
        let batch = Vec::from_iter(batch.iter().map(|(name, at)| try_peer(tls, name, at, node)));
        results.extend(join_all(batch).await);
    }
    let offsets =
        results.iter().filter_map(|dialled| Some((dialled.offset?, dialled.name.clone())));
    let mut checks = clock::check(offsets.collect());
    checks.extend(results.iter().map(|dialled| dialled.judge(own.is_some()).about(dialled.name)));
    if peers.is_empty() {
        checks.push(check_alone(tls, own.filter(|_| node.is_some())).await);
    }
    checks
}

/// Checks that a host with no peers can dial its own address. The first host to join will dial this
/// address. Some routers let no host dial its own.
async fn check_alone(tls: &TlsConfigs, own: Option<&Contact>) -> Check {
    if let Some(own) = own
        && let Err(cause) = probe(tls, own).await
    {
        let message = format!("there are none yet, and this host cannot dial itself at {cause}");
        return Check::warning(PEER, message, OPEN_THIS_HOST);
    }
    Check::ok(PEER, "there are none yet")
}

async fn try_peer<'a>(
    tls: &TlsConfigs,
    name: &'a Name,
    contact: &Contact,
    node: Option<&Arc<Node>>,
) -> DialResults<'a> {
    let asked_at = Timestamp::from(SystemTime::now());
    let (probe, echo) = tokio::join!(
        async {
            contact.address.as_ref()?;
            Some(probe(tls, contact).await)
        },
        async { Some(node?.peers.ask_to_dial_back(contact.member).await) }
    );
    let theirs = match (&echo, &probe) {
        (Some(Echo::Answered(found)), _) => Some(found.now),
        (_, Some(Ok(Probe { date }))) => date.map(Timestamp::from),
        _ => None,
    };
    DialResults {
        name,
        probe,
        echo,
        offset: theirs.map(|theirs| ClockOffset::of(theirs, asked_at)),
    }
}

impl DialResults<'_> {
    /// Turns the results into a check. A failed dial is a fault only if both agents listen. Any
    /// other pair can use a relay.
    fn judge(&self, listens: bool) -> Check {
        let name = self.name;
        let closed = |message: String, mend: String| match listens && self.probe.is_some() {
            true => Check::fault(PEER, message, mend),
            false => Check::warning(PEER, message, mend),
        };
        let look_there = format!("run `shoal doctor` on {name}");
        let if_gone = format!("if it is gone for good, run `shoal host forget {name}`");
        let open_it = format!("open {name}'s port to this host, or mend `advertise` there");
        match (&self.probe, &self.echo) {
            (Some(Err(cause)), None | Some(Echo::Silent(_))) => Check::fault(
                PEER,
                format!("this host cannot dial it at {cause}"),
                format!("start its agent, or {open_it}; {if_gone}"),
            ),
            (Some(Err(cause)), Some(_)) => {
                closed(format!("it is in touch, but this host cannot dial it at {cause}"), open_it)
            }
            (Some(Ok(_)), None) => Check::ok(PEER, "this host can dial it"),
            (None, None) => Check::ok(PEER, "it is outbound only, so it is not dialled"),
            (Some(Ok(_)), Some(Echo::Silent(cause))) => {
                Check::fault(PEER, format!("it can be dialled, but {cause}"), look_there)
            }
            (None, Some(Echo::Silent(cause))) => Check::warning(
                PEER,
                format!("it is out of touch: {cause}"),
                format!("unless it is meant to be offline, {look_there}; {if_gone}"),
            ),
            (_, Some(Echo::Unasked(cause))) => Check::warning(
                PEER,
                format!("it answers, but did not dial back: {cause}"),
                look_there,
            ),
            (_, Some(Echo::Answered(DialBack { fault: Some(cause), .. }))) => {
                closed(format!("it cannot dial this host at {cause}"), OPEN_THIS_HOST.into())
            }
            (probe, Some(Echo::Answered(_))) => Check::ok(
                PEER,
                match (probe.is_some(), listens) {
                    (true, true) => "each can dial the other",
                    (true, false) => "this host can dial it",
                    (false, true) => "it is outbound only, and can dial this host",
                    (false, false) => "it is outbound only, and answers through a relay",
                },
            ),
        }
    }
}
