//! Reads and writes files, with errors that name them.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The prefix of a temporary file that is still being written.
const UNFINISHED: &str = ".unfinished-";

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(crate) fn read_toml(path: &Path) -> Result<toml::Value> {
    toml::from_str(&read_text(path)?).with_context(|| format!("{} is not valid", path.display()))
}

/// Writes a file so that a reader sees the old one or the new, and never a part.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        // A temporary file is private by default. Let the umask decide, as for any other file.
        let mode = Permissions::from_mode(0o666);
        let mut file =
            tempfile::Builder::new().prefix(UNFINISHED).permissions(mode).tempfile_in(folder)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Waits for other processes to let go of this file, and holds it until the result is dropped.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let lock = || {
        fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        let file = File::create(path)?;
        file.lock().map(|()| file)
    };
    lock().with_context(|| format!("cannot lock {}", path.display()))
}

/// Makes `root/folder` hold exactly the `wanted` files. Unchanged files are left alone, to avoid
/// rebuilds. Links beneath `root` are never followed, since a cloned project's may lead anywhere.
pub(crate) fn mirror(
    root: &Path,
    folder: &Path,
    wanted: &BTreeMap<PathBuf, Vec<u8>>,
) -> Result<()> {
    let parents = wanted.keys().filter_map(|name| Some(folder.join(name.parent()?)));
    for parent in parents.chain([folder.to_owned()]) {
        refuse_links(root, &parent)?;
    }
    let folder = &root.join(folder);
    for (name, bytes) in wanted {
        let path = folder.join(name);
        if path.is_symlink() || !fs::read(&path).is_ok_and(|present| present == *bytes) {
            replace(&path, bytes)?;
        }
    }
    // Go and the WIT parser read whole folders, so a file from another version would break them.
    let keep = |path: &Path| path.strip_prefix(folder).is_ok_and(|name| wanted.contains_key(name));
    prune(folder, &keep).with_context(|| format!("cannot tidy {}", folder.display()))
}

fn refuse_links(root: &Path, folder: &Path) -> Result<()> {
    let mut path = root.to_owned();
    for name in folder {
        path.push(name);
        ensure!(
            !path.is_symlink(),
            "{} is a symbolic link, and shoal replaces all that is in that folder; remove the link",
            path.display()
        );
    }
    Ok(())
}

fn prune(folder: &Path, keep: &dyn Fn(&Path) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with(UNFINISHED) || keep(&path) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            prune(&path, keep)?;
        } else if let Err(error) = fs::remove_file(path)
            // A concurrent build may have removed the file already.
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn a_mirror_mends_what_differs_and_touches_nothing_else() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = |name| folder.path().join(name);
        let wanted = ["same", "src/edited"].map(|name| (name.into(), b"ours".to_vec())).into();
        mirror(folder.path(), Path::new(""), &wanted)?;
        let inode = path("same").metadata()?.ino();
        fs::write(path("src/edited"), "theirs")?;
        fs::write(path("src/stale"), "old")?;

        mirror(folder.path(), Path::new(""), &wanted)?;
        assert_eq!(path("same").metadata()?.ino(), inode);
        assert_eq!(read(&path("src/edited"))?, b"ours");
        assert!(!path("src/stale").exists());
        Ok(())
    }

    #[test]
    fn a_mirror_follows_no_link() -> Result<()> {
        let wanted = [("src/lib".into(), b"ours".to_vec())].into();
        for (link, is_refused) in [
            (".shoal", true),
            (".shoal/sdk", true),
            (".shoal/sdk/src", true),
            (".shoal/sdk/src/lib", false),
            (".shoal/sdk/stray", false),
        ] {
            let (project, outside) = (tempfile::tempdir()?, tempfile::tempdir()?);
            fs::write(outside.path().join("precious"), "theirs")?;
            let link = project.path().join(link);
            fs::create_dir_all(link.parent().context("no parent")?)?;
            symlink(outside.path(), &link)?;

            let said = mirror(project.path(), Path::new(".shoal/sdk"), &wanted).err();
            let start = format!("{} is a symbolic link", link.display());
            let is_named = said.map(|error| error.to_string().starts_with(&start));
            assert_eq!((is_named, link.is_symlink()), (is_refused.then_some(true), is_refused));
            assert_eq!(fs::read_dir(outside.path())?.count(), 1, "{link:?}");
            assert_eq!(read(&outside.path().join("precious"))?, b"theirs");
        }
        Ok(())
    }
}
