//! An agent's own certificate, which it signs again whenever it is found to be old.
//!
//! It is looked at before each handshake and not on a timer, so a machine that has slept, or whose
//! clock was set, never shows a stale one. The key stays the same, and open connections go on.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use parking_lot::Mutex;
use rcgen::KeyPair;

use crate::pki::{Authority, TlsConfigs};

/// The age at which the certificate is signed again. It is well within the backdating, since a
/// clock may be set back as well as forward.
const RENEW_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) struct Certificate {
    authority: Authority,
    key: KeyPair,
    names: Vec<String>,
    signed: Mutex<(SystemTime, Arc<TlsConfigs>)>,
}

impl Certificate {
    pub(crate) fn new(authority: &Authority, key: &KeyPair, names: Vec<String>) -> Result<Self> {
        let signed = (SystemTime::now(), Arc::new(authority.configure(key, names.clone())?));
        let key = KeyPair::from_pem(&key.serialize_pem())?;
        Ok(Self { authority: authority.clone(), key, names, signed: signed.into() })
    }

    pub(crate) fn current(&self) -> Arc<TlsConfigs> {
        let (now, (signed_at, configs)) = (SystemTime::now(), &mut *self.signed.lock());
        if now.duration_since(*signed_at).unwrap_or_else(|back| back.duration()) > RENEW_AFTER {
            match self.authority.configure(&self.key, self.names.clone()) {
                Ok(renewed) => {
                    (*signed_at, *configs) = (now, Arc::new(renewed));
                    tracing::info!("renewed this agent's certificate");
                }
                Err(error) => tracing::warn!("cannot renew this agent's certificate: {error:#}"),
            }
        }
        configs.clone()
    }
}
