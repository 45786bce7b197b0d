//! The provider's folder, and one folder of images.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{denied, now_ms, with};
use crate::agent::Fault;
use crate::agent::files::Metadata;

const FILE_BYTES: usize = 16 << 20;
const DISK_BYTES: u64 = 1 << 40;
const IMAGES: &str = "/images/";

/// The names that lead to a file or folder. The provider's own folder has none.
type Path = Vec<String>;

enum Entry {
    Folder,
    /// Its content, when that was written, and the length of the hole that follows it.
    File(Vec<u8>, u64, u64),
}

/// Invariant: all that is above an entry is there, and is a folder.
pub(super) struct Tree(BTreeMap<Path, Entry>);

impl Tree {
    pub(super) fn new() -> Self {
        Self(BTreeMap::from([(Path::new(), Entry::Folder)]))
    }

    /// `shown` is the path as the provider wrote it.
    fn get(&self, path: &[String], shown: &str) -> Result<Option<&Entry>, Fault> {
        let is_file = |depth| matches!(self.0.get(&path[..depth]), Some(Entry::File(..)));
        match (0..path.len()).any(is_file) {
            true => Err(io(shown, "not a directory")),
            false => Ok(self.0.get(path)),
        }
    }

    fn children(&self, folder: &[String]) -> Vec<String> {
        let name = |path: &Path| {
            path.split_last().filter(|(_, parent)| *parent == folder).map(|(name, _)| name.clone())
        };
        self.0.keys().filter_map(name).collect()
    }
}

fn io(path: &str, cause: &str) -> Fault {
    Fault::Io(format!("{path}: {cause}"))
}

fn absent(path: &str) -> Fault {
    Fault::NotFound(format!("{path}: no such file or directory"))
}

pub(super) fn own_path(path: &str) -> Result<Path, Fault> {
    if path.starts_with('/') || path.split('/').any(|name| name == "..") {
        return Err(Fault::Denied(format!("{path} is outside the provider's own folder")));
    }
    Ok(path.split('/').filter(|name| !["", "."].contains(name)).map(str::to_owned).collect())
}

/// A path that may be replaced or removed, which the folder itself may not.
pub(super) fn inner_path(path: &str) -> Result<Path, Fault> {
    let denied = || Fault::Denied("the provider's own folder cannot be replaced or removed".into());
    Some(own_path(path)?).filter(|path| !path.is_empty()).ok_or_else(denied)
}

pub(crate) fn root() -> String {
    "/provider".into()
}

pub(crate) fn read(path: &str) -> Result<Vec<u8>, Fault> {
    with(|world| match world.files.get(&own_path(path)?, path)? {
        Some(Entry::File(data, _, hole)) if data.len() as u64 + hole > FILE_BYTES as u64 => {
            Err(io(path, "file too large"))
        }
        Some(Entry::File(..)) => Ok(()),
        Some(Entry::Folder) => Err(io(path, "is a directory")),
        None => Err(absent(path)),
    })?;
    read_at(path, 0, u32::MAX)
}

pub(crate) fn write(path: &str, data: &[u8]) -> Result<(), Fault> {
    let (file, now) = (inner_path(path)?, now_ms());
    with(|world| {
        if let Some(Entry::Folder) = world.files.get(&file, path)? {
            return Err(io(path, "is a directory"));
        }
        world.files.0.extend((0..file.len()).map(|depth| (file[..depth].to_vec(), Entry::Folder)));
        world.files.0.insert(file, Entry::File(data.to_vec(), now, 0));
        Ok(())
    })
}

pub(crate) fn rename(source: &str, target: &str) -> Result<(), Fault> {
    let (from, to) = (inner_path(source)?, inner_path(target)?);
    with(|world| {
        let tree = &mut world.files;
        let moved = tree.get(&from, source)?.ok_or_else(|| absent(source))?;
        tree.get(&to[..to.len() - 1], source)?.ok_or_else(|| absent(source))?;
        match (moved, tree.get(&to, source)?) {
            _ if from == to => return Ok(()),
            _ if to.starts_with(&from) => return Err(io(source, "it cannot move into itself")),
            (_, None) | (Entry::File(..), Some(Entry::File(..))) => {}
            (Entry::Folder, Some(Entry::Folder)) if tree.children(&to).is_empty() => {}
            _ => return Err(io(source, &format!("{target} is in the way"))),
        }
        let entries: Vec<_> = tree.0.extract_if(.., |path, _| path.starts_with(&from)).collect();
        for (path, entry) in entries {
            tree.0.insert([&to, &path[from.len()..]].concat(), entry);
        }
        Ok(())
    })
}

pub(crate) fn remove(path: &str) -> Result<(), Fault> {
    let doomed = inner_path(path)?;
    with(|world| {
        world.files.get(&doomed, path)?;
        world.files.0.retain(|path, _| !path.starts_with(&doomed));
        Ok(())
    })
}

pub(crate) fn exists(path: &str) -> Result<bool, Fault> {
    with(|world| Ok(world.files.get(&own_path(path)?, path)?.is_some()))
}

pub(crate) fn entries(path: &str) -> Result<Vec<String>, Fault> {
    let folder = own_path(path)?;
    let mut names = with(|world| match world.files.get(&folder, path)? {
        Some(Entry::File(..)) => Err(io(path, "not a directory")),
        _ => Ok(world.files.children(&folder)),
    })?;
    // The agent takes these for its own half-written files.
    names.retain(|name| !name.starts_with(".tmp"));
    Ok(names)
}

pub(crate) fn find_image(path: &str) -> Result<String, Fault> {
    let images = with(|world| world.images.clone());
    match own_path(path.strip_prefix(IMAGES).unwrap_or(path)).map(|names| names.join("/")) {
        Ok(name) if images.contains_key(&name) => Ok(format!("{IMAGES}{name}")),
        Ok(_) if !images.is_empty() => {
            Err(Fault::NotFound(format!("there is no file {path} in /images")))
        }
        _ => Err(denied(&format!("use {path}, which is not under its image folders"), "image")),
    }
}

/// The content, the time and the hole of a file in the folder, or among the images.
fn readable(path: &str) -> Result<(Vec<u8>, u64, u64), Fault> {
    if path.starts_with('/') {
        let name = find_image(path)?.split_off(IMAGES.len());
        return Ok((with(|world| world.images[&name].clone()), 0, 0));
    }
    with(|world| match world.files.get(&own_path(path)?, path)? {
        Some(Entry::File(data, modified_ms, hole)) => Ok((data.clone(), *modified_ms, *hole)),
        Some(Entry::Folder) => Err(io(path, "is a directory")),
        None => Err(absent(path)),
    })
}

pub(crate) fn stat(path: &str) -> Result<Metadata, Fault> {
    let (data, modified_ms, hole) = readable(path)?;
    Ok(Metadata { length: data.len() as u64 + hole, allocated: data.len() as u64, modified_ms })
}

pub(crate) fn read_at(path: &str, offset: u64, max_bytes: u32) -> Result<Vec<u8>, Fault> {
    let (data, _, hole) = readable(path)?;
    let [offset, hole] = [offset, hole].map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
    let rest = data.into_iter().chain(std::iter::repeat_n(0, hole)).skip(offset);
    Ok(rest.take(FILE_BYTES.min(max_bytes as usize)).collect())
}

pub(crate) fn disk_size() -> Result<u64, Fault> {
    Ok(DISK_BYTES)
}

pub(crate) fn grow(path: &str, length: u64) -> Result<(), Fault> {
    if !exists(path)? {
        write(path, &[])?;
    }
    let file = inner_path(path)?;
    with(|world| match world.files.0.get_mut(&file) {
        Some(Entry::File(data, _, hole)) => {
            *hole = length.saturating_sub(data.len() as u64).max(*hole);
            Ok(())
        }
        _ => Err(io(path, "is a directory")),
    })
}

/// It is held for as long as the world's weak reference to it is alive.
pub(crate) type Lock = Rc<()>;

/// A test has one thread, so nobody would ever release a lock that is held.
pub(crate) fn acquire(path: &str) -> Result<Lock, Fault> {
    if !exists(path)? {
        write(path, &[])?;
    }
    let (file, lock) = (inner_path(path)?, Lock::default());
    with(|world| {
        let holder = world.locks.entry(file).or_default();
        if holder.strong_count() > 0 {
            return Err(io(
                path,
                "it is already locked, and the call would wait until its deadline",
            ));
        }
        *holder = Rc::downgrade(&lock);
        Ok(lock)
    })
}
