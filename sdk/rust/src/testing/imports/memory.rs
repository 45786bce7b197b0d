//! Notes and the cache.

use std::time::Duration;

use super::{check_key, with};
use crate::agent::Fault;

const NOTE_BYTES: usize = 64 << 10;
const CACHE_BYTES: usize = 16 << 20;
const CACHE_ENTRIES: usize = 4096;

fn place(uid: &str, key: &str) -> Result<(String, String), Fault> {
    check_key(uid).and(check_key(key)).map(|()| (uid.to_owned(), key.to_owned()))
}

pub(crate) fn note(uid: &str, key: &str) -> Result<Option<String>, Fault> {
    let place = place(uid, key)?;
    Ok(with(|world| world.notes.get(&place).cloned()))
}

pub(crate) fn set_note(uid: &str, key: &str, value: &str) -> Result<(), Fault> {
    let place = place(uid, key)?;
    if value.len() > NOTE_BYTES {
        return Err(Fault::Denied(format!("a note may be {}KiB at most", NOTE_BYTES >> 10)));
    }
    with(|world| world.notes.insert(place, value.to_owned()));
    Ok(())
}

pub(crate) fn cached(key: &str) -> Option<Vec<u8>> {
    with(|world| {
        let (value, until) = world.cache.get(key)?;
        (*until > world.now).then(|| value.clone())
    })
}

pub(crate) fn set_cached(key: &str, value: &[u8], lifetime: Duration) {
    with(|world| {
        let (cache, now) = (&mut world.cache, world.now);
        cache.insert(key.to_owned(), (value.to_vec(), now.saturating_add(lifetime)));
        cache.retain(|_, (_, until)| *until > now);
        let mut bytes: usize = cache.iter().map(|(key, (value, _))| key.len() + value.len()).sum();
        while (bytes > CACHE_BYTES || cache.len() > CACHE_ENTRIES)
            && let Some((soonest, (value, _))) = cache.iter().min_by_key(|(_, (_, until))| *until)
        {
            bytes -= soonest.len() + value.len();
            cache.remove(&soonest.clone());
        }
    });
}
