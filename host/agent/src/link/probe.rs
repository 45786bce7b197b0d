//! Finds whether a member can be dialled. It calls as a client, so that no link is disturbed.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::Request;
use http::header::{DATE, HOST};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use shoal_node::{Contact, Silence};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::pki::{MEMBER_NAME, TlsConfigs, digest_of_peer};

const TIMEOUT: Duration = Duration::from_secs(8);

/// What a member's answer to a probe showed.
pub(crate) struct Probe {
    /// By the member's clock, in whole seconds.
    pub(crate) date: Option<SystemTime>,
}

pub(crate) async fn probe(tls: &TlsConfigs, at: &Contact) -> Result<Probe, Silence> {
    let address = at.address.as_ref().ok_or_else(|| Silence("it is outbound only".into()))?;
    let outcome = tokio::time::timeout(TIMEOUT, ask(tls, at, address)).await;
    let outcome =
        outcome.unwrap_or_else(|_| Err(anyhow!("no answer within {} s", TIMEOUT.as_secs())));
    outcome.map_err(|error| Silence(format!("{address}: {error:#}")))
}

async fn ask(tls: &TlsConfigs, at: &Contact, address: &str) -> Result<Probe> {
    let socket = TcpStream::connect(address).await?;
    let connector = TlsConnector::from(tls.api_client.clone());
    let stream = connector.connect(ServerName::try_from(MEMBER_NAME)?, socket).await;
    let stream =
        stream.context("what answers there is not of this cluster, or a clock is far off")?;
    ensure!(
        digest_of_peer(stream.get_ref().1) == Some(at.key),
        "another agent answers there (if the cluster has been restored, this host must `shoal join --replace`)"
    );
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // It ends when the sender is dropped.
    tokio::spawn(connection);
    let request = Request::get("/healthz").header(HOST, address).body(Empty::<Bytes>::new())?;
    let reply = sender.send_request(request).await?;
    let date = reply.headers().get(DATE).and_then(|date| date.to_str().ok());
    Ok(Probe { date: date.and_then(|date| httpdate::parse_http_date(date).ok()) })
}
