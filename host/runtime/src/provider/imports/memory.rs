//! What a provider remembers between calls: notes on disk, and a cache in memory.

use std::collections::HashMap;
use std::fs;
use std::time::{Duration, Instant};

use super::{Fault, Instance, Services, check_file_name, if_present, on_disk};
use crate::provider::bindings::shoal::plugin::{cache, notes};

const NOTE_BYTES: usize = 64 << 10;
const CACHE_BYTES: usize = 16 << 20;
const CACHE_ENTRIES: usize = 4096;

#[derive(Default)]
pub(super) struct Cache(HashMap<String, (Vec<u8>, Instant)>);

impl Cache {
    fn set(&mut self, key: String, value: Vec<u8>, ttl: Duration) {
        let now = Instant::now();
        self.0.insert(key, (value, now + ttl));
        self.0.retain(|_, (_, until)| *until > now);
        let mut bytes: usize = self.0.iter().map(|(key, (value, _))| key.len() + value.len()).sum();
        while (bytes > CACHE_BYTES || self.0.len() > CACHE_ENTRIES)
            && let Some(soonest) =
                self.0.iter().min_by_key(|(_, (_, until))| *until).map(|(key, _)| key.clone())
        {
            bytes -= self.0.remove(&soonest).map_or(0, |(value, _)| soonest.len() + value.len());
        }
    }
}

impl cache::Host for Instance {
    async fn get(&mut self, key: String) -> Option<Vec<u8>> {
        let cache = self.imports.cache.lock();
        cache
            .0
            .get(&key)
            .filter(|(_, until)| *until > Instant::now())
            .map(|(value, _)| value.clone())
    }

    async fn set(&mut self, key: String, value: Vec<u8>, ttl_ms: u32) {
        self.imports.cache.lock().set(key, value, Duration::from_millis(ttl_ms.into()));
    }
}

impl notes::Host for Instance {
    async fn get(&mut self, uid: String, key: String) -> Result<Option<String>, Fault> {
        let path = self.imports.notes.join(check_file_name(&uid)?).join(check_file_name(&key)?);
        on_disk(&format!("the note {key}"), move || if_present(fs::read_to_string(path))).await
    }

    async fn set(&mut self, uid: String, key: String, value: String) -> Result<(), Fault> {
        let path = self.imports.notes.join(check_file_name(&uid)?).join(check_file_name(&key)?);
        if value.len() > NOTE_BYTES {
            return Err(Fault::Denied(format!("a note may be {}KiB at most", NOTE_BYTES >> 10)));
        }
        on_disk(&format!("the note {key}"), move || {
            shoal_os::files::write_durably(&path, value.as_bytes())
        })
        .await
    }
}

impl Services {
    pub(in crate::provider) async fn forget_notes(&self, uid: &str) {
        let folder = self.notes.join(uid);
        crate::blocking(move || fs::remove_dir_all(folder)).await.ok();
    }
}
