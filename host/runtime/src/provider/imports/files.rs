//! The provider's own folder, and the host's image folders.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use wasmtime::component::Resource;

use super::{Fault, Instance, Services, fault, if_present, on_disk};
use crate::provider::bindings::shoal::plugin::files::{Host, HostLock, Metadata};

const FILE_BYTES: u64 = 16 << 20;
const LOCK_RETRY_GAP: Duration = Duration::from_millis(5);

impl Services {
    /// Resolves a path in the provider's own folder. A plugin cannot make a symlink, so a path of
    /// plain names stays inside.
    pub(in crate::provider) fn own_path(&self, path: &str) -> Result<PathBuf, Fault> {
        match Path::new(path)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            true => Ok(self.files.join(path)),
            false => Err(Fault::Denied(format!("{path} is outside the provider's own folder"))),
        }
    }

    /// Like `own_path`, but refuses the folder itself, which may not be replaced or removed.
    pub(super) fn inner_path(&self, path: &str) -> Result<PathBuf, Fault> {
        let denied =
            || Fault::Denied("the provider's own folder cannot be replaced or removed".into());
        Some(self.own_path(path)?).filter(|path| *path != self.files).ok_or_else(denied)
    }
}

/// The names in a folder, sorted, without files that are still being written.
pub(in crate::provider) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = if_present(fs::read_dir(folder))?.into_iter().flatten();
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.starts_with(".tmp"));
    names.sort_unstable();
    Ok(names)
}

impl Host for Instance {
    async fn root(&mut self) -> String {
        self.imports.files.to_string_lossy().into_owned()
    }

    async fn read(&mut self, path: String) -> Result<Vec<u8>, Fault> {
        let file = self.imports.own_path(&path)?;
        // Listing VMs may read thousands of files, and a switch of threads costs far more than a
        // read.
        if let Some(bytes) = shoal_os::files::read_if_cached(&file) {
            return Ok(bytes);
        }
        on_disk(&path, move || {
            let mut bytes = Vec::new();
            match fs::File::open(file)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 {
                ..=FILE_BYTES => Ok(bytes),
                _ => Err(io::ErrorKind::FileTooLarge.into()),
            }
        })
        .await
    }

    async fn write(&mut self, path: String, data: Vec<u8>) -> Result<(), Fault> {
        let file = self.imports.inner_path(&path)?;
        on_disk(&path, move || shoal_os::files::write_atomically(&file, &data)).await
    }

    async fn rename(&mut self, source: String, target: String) -> Result<(), Fault> {
        let (from, to) = (self.imports.inner_path(&source)?, self.imports.inner_path(&target)?);
        on_disk(&source, move || fs::rename(from, to)).await
    }

    async fn remove(&mut self, path: String) -> Result<(), Fault> {
        let file = self.imports.inner_path(&path)?;
        let remove = move || {
            if_present(if file.is_dir() { fs::remove_dir_all(file) } else { fs::remove_file(file) })
        };
        on_disk(&path, remove).await.map(drop)
    }

    async fn exists(&mut self, path: String) -> Result<bool, Fault> {
        let file = self.imports.own_path(&path)?;
        on_disk(&path, move || file.try_exists()).await
    }

    async fn entries(&mut self, path: String) -> Result<Vec<String>, Fault> {
        let folder = self.imports.own_path(&path)?;
        on_disk(&path, move || names_in(&folder)).await
    }

    async fn find_image(&mut self, path: String) -> Result<String, Fault> {
        let (services, wanted) = (self.imports.clone(), path.clone());
        on_disk(&path, move || Ok(services.find_image(&wanted))).await?
    }

    async fn stat(&mut self, path: String) -> Result<Metadata, Fault> {
        let file = self.readable_path(&path).await?;
        on_disk(&path, move || {
            let facts = fs::metadata(file)?;
            let modified = facts.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            let modified_ms = modified.as_millis().try_into().unwrap_or(u64::MAX);
            Ok(Metadata { length: facts.len(), allocated: facts.blocks() * 512, modified_ms })
        })
        .await
    }

    async fn read_at(&mut self, path: String, offset: u64, max: u32) -> Result<Vec<u8>, Fault> {
        let file = self.readable_path(&path).await?;
        on_disk(&path, move || {
            let (mut file, mut bytes) = (fs::File::open(file)?, Vec::new());
            file.seek(SeekFrom::Start(offset))?;
            file.take(FILE_BYTES.min(max.into())).read_to_end(&mut bytes).map(|_| bytes)
        })
        .await
    }

    async fn disk_size(&mut self) -> Result<u64, Fault> {
        let folder = self.imports.files.clone();
        on_disk("the disk", move || Ok(shoal_os::machine::disk_mib(&folder)? << 20)).await
    }

    async fn grow(&mut self, path: String, length: u64) -> Result<(), Fault> {
        let place = self.imports.inner_path(&path)?;
        on_disk(&path, move || {
            let folder = place.parent().unwrap_or(&place);
            fs::create_dir_all(folder)?;
            let file = shoal_os::files::open_private(&place)?;
            if file.metadata()?.len() < length {
                file.set_len(length)?;
            }
            file.sync_all()?;
            fs::File::open(folder)?.sync_all()
        })
        .await
    }

    /// Takes a file lock, which also excludes calls still running from before a reload. The lock is
    /// polled, since a blocked thread would outlast the call's deadline.
    async fn acquire(&mut self, path: String) -> Result<Resource<fs::File>, Fault> {
        let file = self.imports.inner_path(&path)?;
        let file = on_disk(&path, move || shoal_os::files::open_private(&file)).await?;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(fs::TryLockError::WouldBlock) => tokio::time::sleep(LOCK_RETRY_GAP).await,
                Err(fs::TryLockError::Error(error)) => return Err(fault(&path, &error)),
            }
        }
        self.table.push(file).map_err(|error| Fault::Io(format!("{path}: {error}")))
    }
}

impl HostLock for Instance {
    async fn drop(&mut self, lock: Resource<fs::File>) -> wasmtime::Result<()> {
        self.table.delete(lock)?;
        Ok(())
    }
}

impl Instance {
    /// A path in the provider's own folder, or the absolute path of one of the host's images.
    async fn readable_path(&mut self, path: &str) -> Result<PathBuf, Fault> {
        match path.starts_with('/') {
            true => self.find_image(path.into()).await.map(PathBuf::from),
            false => self.imports.own_path(path),
        }
    }
}

impl Services {
    /// Finds an image in the image folders. Errors do not reveal whether a file outside them
    /// exists.
    fn find_image(&self, wanted: &str) -> Result<String, Fault> {
        let configured = &self.config.image_dirs;
        let roots: Vec<_> =
            configured.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        let is_inside =
            |path: &Path| roots.iter().chain(configured).any(|root| path.starts_with(root));
        let mut seems_inside = false;
        let climbs = Path::new(wanted).components().any(|part| part == Component::ParentDir);
        for candidate in configured.iter().map(|folder| folder.join(wanted)) {
            match candidate.canonicalize() {
                Ok(real) if is_inside(&real) && real.is_file() => {
                    return Ok(real.to_string_lossy().into_owned());
                }
                Ok(real) => seems_inside |= is_inside(&real),
                Err(_) => seems_inside |= is_inside(&candidate) && !climbs,
            }
        }
        let folders: Vec<_> = configured.iter().map(|folder| folder.to_string_lossy()).collect();
        Err(match seems_inside {
            true => {
                Fault::NotFound(format!("there is no file {wanted} in {}", folders.join(" or ")))
            }
            false => Fault::Denied(format!(
                "{wanted} is not under the provider's image folders; add its folder to `settings.image_dirs` of {}",
                self.config.access.section
            )),
        })
    }
}
