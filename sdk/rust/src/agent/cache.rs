//! Values shared by all of the provider's calls and never written to disk, such as tokens.
//!
//! Any may be gone at the next call: a restart empties the cache, and past 16 MiB or 4,096 values
//! the soonest to expire go.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{imports, parse};

/// Reads a value that has not expired. One of another type counts as absent.
pub fn get<T: DeserializeOwned>(key: &str) -> Option<T> {
    parse::json(key, &imports::cached(key)?).ok()
}

/// Keeps a value for a time, with any [`Secret`](super::secrets::Secret) in it. One that cannot be
/// JSON is logged and not kept.
pub fn set(key: &str, value: &(impl Serialize + ?Sized), lifetime: Duration) {
    match super::secrets::for_cache(value) {
        Ok(bytes) => imports::set_cached(key, &bytes, lifetime),
        Err(error) => {
            crate::warn!("{key} is not cached, since it cannot be JSON: {error}");
            remove(key);
        }
    }
}

/// Forgets a value.
pub fn remove(key: &str) {
    imports::set_cached(key, &[], Duration::ZERO);
}
