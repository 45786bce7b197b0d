//! Which component hears which signal.

use std::sync::Arc;

use super::Node;
use crate::controllers::Controllers;
use crate::controllers::hosts::VmController;
use crate::controllers::pools::PoolController;
use crate::services::Services;

pub(super) fn subscribe_all(node: &Arc<Node>) {
    let Services { rt, ledger, peers, replicator, unconfirmed, decisions, scheduler, .. } =
        &node.services;
    let Controllers {
        hosts,
        loans,
        tokens,
        placer,
        pools,
        offers,
        policy,
        shadow,
        code,
        membership,
    } = &node.controllers;
    let (changes, outboxes) = (&ledger.changes, &replicator.outboxes);

    changes.vm_assigned.subscribe(scheduler, |it, uid| it.handle_assignment(*uid));
    changes
        .vm
        .subscribe(scheduler, |it, change| {
            if change.resized {
                it.retry_all()
            }
        })
        .subscribe(pools, PoolController::handle_vm_change)
        .subscribe(&hosts.vms, VmController::handle_vm_change)
        .subscribe(placer, |it, change| it.review(change.uid))
        .subscribe(unconfirmed, |it, change| it.review(change.uid))
        .subscribe(scheduler, |it, change| it.handle_vm_change(change));
    changes
        .owner
        .subscribe(pools, |it, uid| it.review(*uid))
        .subscribe(&hosts.vms, |it, _| it.review_finishing())
        .subscribe(unconfirmed, |it, uid| it.review(*uid));
    changes.catalogue.subscribe(pools, |it, ()| it.wake_workers());
    changes
        .offer
        .subscribe(offers, |it, ()| it.wake())
        .subscribe(loans, |it, ()| it.handle_offer_change())
        .subscribe(hosts, |it, ()| it.mark_advert_stale());
    changes.fleet.subscribe(peers, |it, ()| it.recount());
    changes
        .cordon
        .subscribe(scheduler, |it, ()| it.retry_all())
        .subscribe(&hosts.drains, |it, ()| it.review())
        .subscribe(pools, |it, ()| it.review_all());
    changes
        .cluster
        .subscribe(outboxes, |it, ()| it.drop_departed())
        .subscribe(peers, |it, ()| it.drop_departed())
        .subscribe(node, |it, ()| resync(it));
    changes
        .plugins
        .subscribe(policy, |it, ()| it.wake())
        .subscribe(shadow, |it, ()| it.wake())
        .subscribe(code, |it, ()| it.wake());
    changes.revocation.subscribe(tokens, |it, ()| it.review());
    changes.revocation_heard.subscribe(tokens, |it, ()| it.end_revoked_streams());
    changes
        .edits_overruled
        .subscribe(outboxes, |it, events| it.send(Vec::new(), events.clone(), &[]));

    peers.signals.recounted.subscribe(scheduler, |it, ()| it.retry_all());
    // The peer may have the code of a policy that could not be fetched.
    peers.signals.came_into_sight.subscribe(policy, |it, _| it.wake());
    peers.signals.greeted.subscribe(outboxes, |it, peer| it.flush(*peer));
    peers.signals.stall_changed.subscribe(scheduler, |it, ()| it.offer_withheld());

    membership
        .each_minute
        // A VM that joins the line can shift a reservation, and no signal tells of that.
        .subscribe(scheduler, |it, ()| it.offer_withheld())
        .subscribe(ledger, |it, ()| it.shrink());
    membership
        .each_tick
        .subscribe(scheduler, |it, ()| it.review_reservations())
        .subscribe(placer, |it, ()| it.forget_settled_polls());
    membership.changed.subscribe(node, |it, ()| resync(it));
    membership
        .caught_up
        .subscribe(scheduler, |it, ()| it.handle_catch_up())
        .subscribe(node, |it, ()| resync(it))
        .subscribe(&hosts.vms, |it, ()| it.review_unknown())
        .subscribe(scheduler, |it, ()| it.retry_all());

    scheduler.released.subscribe(placer, |it, uid| it.review(*uid));
    decisions.added.subscribe(shadow, |it, decision| it.handle_decision(decision));
    unconfirmed.examined.subscribe(&hosts.vms, |it, uid| it.review(*uid));
    policy.changed.subscribe(hosts, |it, ()| it.mark_advert_stale());
    policy.activated.subscribe(scheduler, |it, ()| it.retry_all());
    rt.stopped.subscribe(peers, |it, ()| it.stop_gossip());
}

/// Has each controller look again at what falls to this agent, at a start and when membership
/// changes.
pub(super) fn resync(node: &Node) {
    let Controllers { hosts, placer, pools, tokens, .. } = &node.controllers;
    let uids = Vec::from_iter(node.ledger.index().vm_uids());
    for uid in uids {
        placer.review(uid);
        hosts.vms.review_unless_admitted(uid);
    }
    hosts.vms.review_admitted();
    pools.review_all();
    tokens.review();
    node.ledger.wake_waiters();
}
