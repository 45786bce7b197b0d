//! The setting `image_cache`.

use serde::Deserialize;
use shoal_sdk::agent::files;
use shoal_sdk::provider::{ByteSize, Result};

/// The default is a fifth of the disk, up to this much.
const LARGEST_DEFAULT_BYTES: u64 = 100 << 30;

/// The bytes past which unused images are evicted. None is the default.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct CacheLimit(Option<ByteSize>);

impl CacheLimit {
    pub(super) fn bytes(&self) -> Result<u64> {
        match self.0 {
            Some(ByteSize(bytes)) => Ok(bytes),
            None => Ok((files::disk_size()? / 5).min(LARGEST_DEFAULT_BYTES)),
        }
    }
}
