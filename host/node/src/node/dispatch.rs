//! Which component answers which request from a peer.

use async_trait::async_trait;
use shoal_cluster::Record;
use shoal_model::MemberId;

use super::Node;
use crate::controllers::Controllers;
use crate::error::{NodeError, Result};
use crate::rpc::{Handler, Request, Response};
use crate::services::Services;

#[async_trait]
impl Handler for Node {
    /// Passes a request to its component. Large and rare answers are boxed, or the future of every
    /// call would be as large.
    async fn handle(&self, from: MemberId, request: Request) -> Result<Response> {
        let Services { ledger, replicator, names, repair, code, policy_loader, decisions, .. } =
            &self.services;
        let Controllers { hosts, loans, shadow, .. } = &self.controllers;
        Ok(match request {
            Request::Push { records, events } => {
                ledger.merge_with_events(records, events).await.map(|()| Response::Done)?
            }
            Request::Keep { records } => names.answer_keep(records).await?,
            Request::PushIfUnchanged { seen, records } => {
                self.admission.editor.answer_push_if_unchanged(seen, records).await?
            }
            Request::Attempts(key) => replicator.answer_attempts(&key).await?,
            Request::Lookup { kind, name, uids } => {
                Response::Records(ledger.bundles_named(kind, name, uids).await?)
            }

            Request::Fingerprint => Response::Fingerprint(ledger.fingerprint()),
            Request::Compare { question } => repair.answer_compare(question).await?,
            Request::Fetch { uids } => repair.answer_fetch(uids).await?,
            Request::Events { after } => repair.answer_events(after).await?,

            Request::Hold { host, uid, spec, dry_run, most_vms } => {
                hosts.holds.answer_hold(&host, uid, &spec, dry_run, most_vms).await
            }
            Request::Release { host, uid } => hosts.holds.answer_release(&host, uid),
            Request::Admit { uid, records } => {
                Response::Records(hosts.vms.answer_admit(uid, records).await?)
            }
            Request::Resize { uid, sizing, dry_run } => {
                Box::pin(hosts.vms.answer_resize(uid, sizing, dry_run)).await?
            }
            Request::Age { uid } => Response::Age(hosts.vms.age(uid).await?),

            Request::Pull { id, host, provider, image } => {
                Response::Pulled(hosts.images.pull(id, host, provider, image))
            }
            Request::ListImages { host, provider } => {
                Response::Images(Box::pin(hosts.images.list(&host, &provider)).await)
            }
            Request::PruneImages { host, provider, dry_run, account } => Response::Images(
                Box::pin(hosts.images.prune(&host, &provider, dry_run, account)).await,
            ),

            Request::Blob { digest, piece } => code.answer_piece(digest, piece).await?,
            Request::FetchCode { digest } => {
                Box::pin(code.get_from(digest, Some(from))).await.map(|_| Response::Done)?
            }
            Request::TryPolicy { choice } => {
                Box::pin(policy_loader.answer_trial(&choice, from)).await?
            }
            Request::UsePolicy { record } => {
                Response::Records(Box::pin(self.use_policy(record)).await?)
            }
            Request::Tally => Response::Tally(shadow.tally()),
            Request::ListDecisions { limit } => {
                Response::DecisionList(decisions.list(limit).await?)
            }
            Request::Decisions { uids, bytes } => {
                Response::Decisions(decisions.read(uids, bytes).await?)
            }

            Request::Lend(request) => Box::pin(loans.answer_lend(&request)).await?,
            Request::Ended(query) => self.queries.ended.answer(query).await?,

            Request::Ping
            | Request::Hello
            | Request::Run
            | Request::DialBack
            | Request::Introduce { .. }
            | Request::Relay(_) => {
                unreachable!("`Peers` answers the requests about links itself")
            }
        })
    }
}

impl Node {
    /// Takes a new policy from the agent that set it, and returns this agent's advert once it shows
    /// the outcome.
    async fn use_policy(&self, record: Record) -> Result<Vec<Record>> {
        self.ledger.merge(vec![record]).await?;
        // If the load fails, the advert says why.
        self.controllers.policy.reconcile().await.ok();
        self.controllers.hosts.adverts.publish().await?;
        let uid = self.ledger.index().fleet.member(self.services.rt.me).map(|(uid, _)| uid);
        self.ledger.bundle(uid.ok_or_else(NodeError::stopping)?).await
    }
}
