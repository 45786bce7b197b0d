//! Answers other agents.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::de::IgnoredAny;
use shoal_cluster::Write;
use shoal_model::MemberId;

use super::messages::{Bytes, Request, Response, encode};
use crate::Node;
use crate::error::{NodeError, Result};
use crate::host::Declined;
use crate::start::Stage;

/// Covers the moment in which a peer has heard our greeting, or we both become ready.
const READY_PATIENCE: Duration = Duration::from_millis(100);

impl Node {
    /// Answers a call from a peer. It runs to its end even if the link goes. None means that the
    /// call is malformed, and that its link should end.
    pub async fn handle_call(self: &Arc<Self>, from: MemberId, request: &[u8]) -> Option<Vec<u8>> {
        self.answer(from, from, request).await
    }

    /// The call came on the link to `way`, which is the caller or a relay.
    pub(super) async fn answer(
        self: &Arc<Self>,
        from: MemberId,
        way: MemberId,
        request: &[u8],
    ) -> Option<Vec<u8>> {
        let response = match serde_json::from_slice(request) {
            Ok(request) if !self.is_listed(from) => {
                Box::pin(self.meet_stranger(from, request)).await
            }
            Ok(request) => {
                self.state.lock().peers.peer(from).ways.note_success(way);
                let node = self.clone();
                self.detach(Box::pin(async move { Ok(node.serve(from, request).await) }))
                    .await
                    .unwrap_or(Response::Starting)
            }
            Err(_) => {
                serde_json::from_slice::<IgnoredAny>(request).ok()?;
                Response::Failed("its release does not understand the request".into())
            }
        };
        Some(encode(&response))
    }

    /// Boxed, because some answers make calls of their own.
    pub(super) fn serve(
        self: &Arc<Self>,
        from: MemberId,
        request: Request,
    ) -> BoxFuture<'_, Response> {
        Box::pin(async move {
            if matches!(request, Request::Hello) {
                self.sighted(from);
            }
            if request.needs_ready() && !self.await_stage(Stage::Answering, READY_PATIENCE).await {
                return Response::Starting;
            }
            self.dispatch(from, request)
                .await
                .unwrap_or_else(|error| Response::Failed(error.to_string()))
        })
    }

    /// Large and rare answers are boxed, or every call would be as large.
    async fn dispatch(self: &Arc<Self>, from: MemberId, request: Request) -> Result<Response> {
        Ok(match request {
            Request::Ping | Request::Hello | Request::Introduce { .. } => Response::Done,
            Request::Relay(envelope) => Box::pin(self.relay(from, envelope)).await,
            Request::Run => Response::Run(self.config.seed),
            Request::DialBack => Response::DialledBack(Box::pin(self.dial_back(from)).await),
            Request::Push { records, events } => {
                self.absorb(records, events).await?;
                Response::Done
            }
            Request::Keep { records } => {
                let uid = records.first().map(|record| record.uid);
                let write = Write { exclusive: true, ..Write::of(records) };
                match (self.commit(write).await?.taken_by, uid) {
                    (None, _) => Response::Done,
                    (Some(by), Some(uid)) if !self.bundle(uid).await?.is_empty() => {
                        Response::Contested { by }
                    }
                    (Some(by), _) => Response::Taken { by },
                }
            }
            Request::PushIfUnchanged { seen, records } => {
                let (unless_withdrawn, unless_changed) = (Some(seen.uid), Some(seen));
                let write = Write { unless_withdrawn, unless_changed, ..Write::of(records) };
                self.commit(write)
                    .await?
                    .taken_by
                    .map_or(Response::Done, |by| Response::Taken { by })
            }
            Request::Attempts(key) => self.answer_attempts(&key).await?,
            Request::Lookup { kind, name, uids } => {
                Response::Records(self.read_named(kind, name, uids).await?)
            }
            Request::Hold { host, uid, spec, dry_run, most_vms } => {
                let fuller = || {
                    let (vms, used) = self.load_past(&host, uid, most_vms?)?;
                    Some(Response::Fuller { vms, used })
                };
                // First too, to spare the provider a call.
                if let Some(correction) = fuller() {
                    return Ok(correction);
                }
                match self.hold(&host, uid, &spec, dry_run).await {
                    Ok(grant) => fuller().unwrap_or(Response::Held { size: grant.size }),
                    Err(Declined { rejection, size }) => Response::Declined { rejection, size },
                }
            }
            Request::Release { host, uid } => {
                self.drop_hold(&host, uid);
                Response::Done
            }
            Request::Resize { uid, sizing, dry_run } => {
                Box::pin(self.answer_resize(uid, sizing, dry_run)).await?
            }
            Request::Admit { uid, records } => {
                Response::Records(self.answer_assignment(uid, records).await?)
            }
            Request::Age { uid } => Response::Age(self.age_here(uid).await?),
            Request::Fingerprint => Response::Fingerprint(self.state.lock().fingerprint),
            Request::Compare { question } => {
                let answer = self.inventory().await?.answer(&question.0);
                Response::Compared {
                    answer: Bytes(
                        answer.map_err(|error| NodeError::Unavailable(error.to_string()))?,
                    ),
                }
            }
            Request::Fetch { uids } => {
                let (records, served) = self.read_bundles(uids).await?;
                Response::Fetched { records, served }
            }
            Request::Events { after } => Response::Events(self.read_events_after(after).await?),
            Request::Blob { digest, piece } => Response::Piece(
                self.store(move |database| database.blob_piece(&digest, piece)).await?.map(Bytes),
            ),
            Request::FetchCode { digest } => {
                Box::pin(self.code_from(digest, Some(from))).await.map(|_| Response::Done)?
            }
            Request::Pull { id, host, provider, image } => {
                Response::Pulled(self.follow_pull(id, host, provider, image))
            }
            Request::ListImages { host, provider } => {
                Response::Images(Box::pin(self.list_own_images(&host, &provider)).await)
            }
            Request::PruneImages { host, provider, dry_run } => {
                Response::Images(Box::pin(self.prune_own_images(&host, &provider, dry_run)).await)
            }
            Request::Lend(wanted) => Box::pin(self.lend_as_steward(&wanted)).await?,
            Request::Ended(query) => self.read_own_ended(query).await?,
            Request::Tally => Response::Tally(self.shadow_tally()),
            Request::ListDecisions { limit } => {
                Response::DecisionList(self.list_own_decisions(limit).await?)
            }
            Request::Decisions { uids, bytes } => {
                Response::Decisions(self.read_own_decisions(uids, bytes).await?)
            }
            Request::TryPolicy { choice } => {
                match Box::pin(self.load_policy(&choice, Some(from))).await {
                    Ok(_) => Response::Done,
                    Err(NodeError::Invalid(fault)) => Response::BadPolicy(fault.message),
                    Err(error) => return Err(error),
                }
            }
            Request::UsePolicy { record } => {
                Response::Records(Box::pin(self.use_policy(record)).await?)
            }
        })
    }
}
