//! A request for a WebSocket, which counts among the agent's sessions.

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use shoal_guest::websocket_accept;
use tokio::sync::OwnedSemaphorePermit;

use super::reply::{Failure, Reply};
use super::state::SessionLimit;

pub(super) type Socket = TokioIo<Upgraded>;

pub(super) struct Upgrade {
    key: String,
    permit: OwnedSemaphorePermit,
    socket: OnUpgrade,
}

impl Upgrade {
    pub(super) fn of(sessions: &SessionLimit, request: Request) -> Reply<Self> {
        let key =
            request.headers().get(SEC_WEBSOCKET_KEY).map(|key| websocket_accept(key.as_bytes()));
        let key =
            key.ok_or_else(|| Failure::bad_request("this route is a WebSocket, over HTTP/1.1"))?;
        let permit = sessions.acquire()?;
        Ok(Self { key, permit, socket: hyper::upgrade::on(request) })
    }

    /// Has `serve` carry the session, unless `cut` comes first.
    pub(super) fn accept<F: Future<Output = ()> + Send>(
        self,
        cut: impl Future<Output = ()> + Send + 'static,
        serve: impl FnOnce(Socket) -> F + Send + 'static,
    ) -> Response {
        let Self { key, permit, socket } = self;
        tokio::spawn(async move {
            let (_permit, Ok(socket)) = (permit, socket.await) else { return };
            tokio::select! {
                () = serve(TokioIo::new(socket)) => {}
                () = cut => {}
            }
        });
        let headers =
            [(CONNECTION, "upgrade"), (UPGRADE, "websocket"), (SEC_WEBSOCKET_ACCEPT, &key)];
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
    }
}
