//! One attempt to log in: the greeting, the key exchange, the host key's check and the credentials.
//!
//! Invariant: nothing secret is sent before the server has proved that it has a pinned key.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use russh::client::{
    Config, DisconnectReason, GexParams, Handle, Handler, Session, connect_stream,
};
use russh::keys::ssh_key::Fingerprint;
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{AlgorithmKind, cipher, kex};
use shoal_model::{Name, clip};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use super::Server;
use crate::Quoted;

const GREETING_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the handshake and the login may take. An emulated guest may make its host key at the
/// first connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(40);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const SILENT: &str = "its SSH server does not answer";

/// What a server in FIPS mode offers, cheapest first. russh leaves most of these out by default.
const FIPS_KEX: [kex::Name; 7] = [
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::ECDH_SHA2_NISTP521,
    kex::DH_G14_SHA256,
    kex::DH_GEX_SHA256,
    kex::DH_G16_SHA512,
    kex::DH_G18_SHA512,
];

pub(super) type Connection = Handle<Verifier>;

#[derive(Debug, thiserror::Error)]
#[error(
    "its SSH host key has changed, to {shown}, so nothing was sent to it; if you expected that, \
     run `shoal reset-host-key {vm}`"
)]
pub(crate) struct HostKeyChanged {
    vm: Name,
    shown: Fingerprint,
}

/// Why a login failed.
pub(super) enum Fault {
    /// There was no connection, or no answer on it.
    Silent(anyhow::Error),
    /// The server closed the connection without a greeting, as a busy one does.
    Dropped(anyhow::Error),
    /// The server greeted us, and then the connection fell silent.
    Stalled(anyhow::Error),
    /// The server greeted us, but the login failed. OpenSSH penalises our address for this.
    Refused(anyhow::Error),
}

/// Returns the connection, and all of the server's host keys, with the one that it used first.
/// With no `pinned` keys, any will do.
pub(super) async fn log_in(
    server: &Server,
    pinned: &[PublicKey],
) -> Result<(Connection, Vec<PublicKey>), Fault> {
    let stream = server.route.connect().await.map_err(|error| Fault::Silent(error.into()))?;
    let mut stream = BufReader::new(stream);
    let greeting = match timeout(GREETING_TIMEOUT, stream.fill_buf()).await {
        Err(_) => return Err(Fault::Silent(anyhow!(SILENT))),
        // An emulator's network accepts a connection before it finds that nothing listens.
        Ok(Err(_) | Ok([])) => {
            return Err(Fault::Dropped(anyhow!("{SILENT}: the connection was closed")));
        }
        Ok(Ok(bytes)) => String::from_utf8_lossy(bytes).lines().next().unwrap_or("").to_owned(),
    };
    let server_info = Arc::new(Mutex::new(ServerInfo::default()));
    let handshake = async {
        let verifier = Verifier { pinned: pinned.into(), server_info: server_info.clone() };
        let connected = connect_stream(Arc::new(client_config(pinned)?), stream, verifier).await;
        let mut connection = connected
            .map_err(|error| explain_handshake_error(error, server, &server_info.lock()))?;
        server.credentials.present(&mut connection).await?;
        // OpenSSH announces its other host keys before it answers a ping, so this collects them.
        connection.send_ping().await?;
        anyhow::Ok(connection)
    };
    let outcome = timeout(HANDSHAKE_TIMEOUT, handshake).await;
    let has_stalled = outcome.is_err();
    let ServerInfo { keys, disconnect_reason } = std::mem::take(&mut *server_info.lock());
    match outcome.unwrap_or_else(|_| Err(anyhow!("its SSH server stopped answering in a login"))) {
        Ok(connection) => Ok((connection, keys)),
        Err(_) if keys.is_empty() && !greeting.starts_with("SSH-") => {
            let full = format!("its SSH port answers {:?}", clip(greeting, 80));
            Err(Fault::Dropped(Quoted::new("what answers at its SSH port is not SSH", full).into()))
        }
        Err(error) if has_stalled && disconnect_reason.is_none() => Err(Fault::Stalled(error)),
        Err(error) => Err(Fault::Refused(match disconnect_reason {
            Some(words) => {
                let words = format!("{:?}", clip(words, 120));
                Quoted::after("its SSH server ended the login", words).into()
            }
            None if error.is::<russh::Error>() => {
                Quoted::after("the login to its SSH server failed", error).into()
            }
            None => error,
        })),
    }
}

fn client_config(pinned: &[PublicKey]) -> Result<Config, russh::Error> {
    let mut config = Config::default();
    (config.keepalive_interval, config.keepalive_max) = (Some(KEEPALIVE_INTERVAL), 8);
    // The minimum is OpenSSH's own. The preferred size is small enough that the key exchange does
    // not hold up the agent's thread.
    config.gex = GexParams::new(2048, 3072, 8192)?;
    let preferred = &mut config.preferred;
    let kex = preferred.kex.to_mut();
    kex.retain(|name| !FIPS_KEX.contains(name));
    kex.extend(FIPS_KEX);
    preferred.cipher.to_mut().push(cipher::AES_128_GCM);
    // Prefer the types of the pinned keys. Otherwise a guest that gained a key of a better type
    // would seem to have changed its key.
    preferred.key.to_mut().sort_by_key(|algorithm| {
        !pinned.iter().any(|key| match key.algorithm() {
            Algorithm::Rsa { .. } => matches!(algorithm, Algorithm::Rsa { .. }),
            other => other == *algorithm,
        })
    });
    Ok(config)
}

fn explain_handshake_error(
    error: russh::Error,
    Server { vm, .. }: &Server,
    server_info: &ServerInfo,
) -> anyhow::Error {
    match (error, server_info.keys.first()) {
        (russh::Error::UnknownKey, Some(key)) => {
            HostKeyChanged { vm: vm.clone(), shown: key.fingerprint(HashAlg::Sha256) }.into()
        }
        (russh::Error::NoCommonAlgo { kind, mut theirs, .. }, _) => {
            let kind = match kind {
                AlgorithmKind::Kex => "key exchange",
                AlgorithmKind::Key => "host key",
                AlgorithmKind::Cipher => "cipher",
                AlgorithmKind::Mac => "MAC",
                AlgorithmKind::Compression => "compression",
            };
            theirs.retain(|name| !name.starts_with("ext-info") && !name.starts_with("kex-strict"));
            let lack = format!("its SSH server offers no {kind} that shoal has");
            let offered = clip(theirs.join(", "), 150);
            let full = format!("{lack}, only {offered}; enable another there");
            Quoted::new(format!("{lack}; enable another there"), full).into()
        }
        // Some russh errors quote what the server sent, so treat them as the guest's words.
        (error, _) => Quoted::after("the handshake with its SSH server failed", error).into(),
    }
}

/// What the server has said of itself.
#[derive(Default)]
struct ServerInfo {
    keys: Vec<PublicKey>,
    /// The server's reason for disconnecting.
    disconnect_reason: Option<String>,
}

pub(crate) struct Verifier {
    pinned: Vec<PublicKey>,
    server_info: Arc<Mutex<ServerInfo>>,
}

impl Handler for Verifier {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        shown: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        self.server_info.lock().keys = vec![key.clone()];
        Ok(self.pinned.is_empty() || self.pinned.iter().any(|it| it.key_data() == key.key_data()))
    }

    async fn openssh_ext_host_keys_announced(
        &mut self,
        announced: Vec<PublicKey>,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        const MAX_KEYS: usize = 16;
        let keys = &mut self.server_info.lock().keys;
        for key in announced {
            if keys.len() < MAX_KEYS && !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(())
    }

    async fn disconnected(
        &mut self,
        reason: DisconnectReason<Self::Error>,
    ) -> Result<(), Self::Error> {
        match reason {
            DisconnectReason::ReceivedDisconnect(info) => {
                self.server_info.lock().disconnect_reason = Some(info.message);
                Ok(())
            }
            DisconnectReason::Error(error) => Err(error),
        }
    }
}
