//! Answers other agents' calls. Calls about links are answered here, and the [`Handler`] gets the
//! rest.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use serde::de::IgnoredAny;
use shoal_model::MemberId;
use tracing::{Instrument, debug_span};

use super::Peers;
use super::messages::{Request, Response, encode};
use crate::error::Result;
use crate::runtime::Stage;

/// How long a call waits for this agent to be ready. This covers the moment in which a peer has
/// heard this agent's greeting, or both become ready.
const READY_TIMEOUT: Duration = Duration::from_millis(100);

/// Passes a member's request to the component that it is for.
#[async_trait]
pub(crate) trait Handler: Send + Sync {
    async fn handle(&self, from: MemberId, request: Request) -> Result<Response>;
}

impl Peers {
    pub(crate) fn set_handler(&self, handler: Weak<dyn Handler>) {
        assert!(self.handler.set(handler).is_ok(), "calls have one handler");
    }

    /// Answers a call from a peer. The call runs to its end even if the link goes. None means that
    /// the call is malformed, and that its link should end.
    pub async fn handle_call(self: &Arc<Self>, from: MemberId, request: &[u8]) -> Option<Vec<u8>> {
        self.answer(from, from, request).await
    }

    /// Answers an encoded call. The call came on the link to `hop`, which is the caller or a relay.
    pub(super) async fn answer(
        self: &Arc<Self>,
        from: MemberId,
        hop: MemberId,
        request: &[u8],
    ) -> Option<Vec<u8>> {
        let response = match serde_json::from_slice(request) {
            Ok(request) if !self.is_listed(from) => {
                Box::pin(self.answer_stranger(from, request)).await
            }
            Ok(request) => {
                self.with_route(from, |route| route.note_success(hop));
                let peers = self.clone();
                let serve = async move { Ok(peers.serve(from, request).await) };
                let serve = serve.instrument(debug_span!("call", %from));
                self.rt.detach(Box::pin(serve)).await.unwrap_or(Response::Starting)
            }
            Err(_) => {
                serde_json::from_slice::<IgnoredAny>(request).ok()?;
                Response::Failed("its release does not understand the request".into())
            }
        };
        Some(encode(&response))
    }

    /// Answers a member's request. The future is boxed, because some answers make calls of their
    /// own.
    pub(super) fn serve(
        self: &Arc<Self>,
        from: MemberId,
        request: Request,
    ) -> BoxFuture<'_, Response> {
        Box::pin(async move {
            if matches!(request, Request::Hello) {
                self.handle_greeting(from);
            }
            if request.needs_ready()
                && !self.rt.wait_for_stage(Stage::Answering, READY_TIMEOUT).await
            {
                return Response::Starting;
            }
            match request {
                Request::Ping | Request::Hello | Request::Introduce { .. } => Response::Done,
                Request::Run => Response::Run(self.rt.config.seed),
                Request::Relay(envelope) => Box::pin(self.relay(from, envelope)).await,
                Request::DialBack => Response::DialledBack(Box::pin(self.dial_back(from)).await),
                request => match self.handler.get().and_then(Weak::upgrade) {
                    Some(handler) => (handler.handle(from, request).await)
                        .unwrap_or_else(|error| Response::Failed(error.to_string())),
                    None => Response::Starting,
                },
            }
        })
    }
}
