//! Checks the host's folders that a VM asks to share.

use shoal_model::life::{HostDir, HostDirRule};

/// Returns the folder by its real path, which the rules must also allow. A VM could otherwise put a
/// symlink in a folder that it may write, and reach any other.
pub(super) fn resolve(rules: &[HostDirRule], dir: HostDir) -> Result<HostDir, String> {
    let real = |path: &str| {
        std::fs::canonicalize(path)
            .ok()
            .filter(|path| path.is_dir())?
            .into_os_string()
            .into_string()
            .ok()
    };
    let given = dir.path.clone();
    let dir = HostDir {
        path: real(&given).ok_or_else(|| format!("host_dirs: there is no folder {given}"))?,
        ..dir
    };
    let admits = |rule: &HostDirRule| {
        real(&rule.prefix).is_some_and(|prefix| HostDirRule { prefix, ..*rule }.admits(&dir))
    };
    match rules.iter().any(admits) {
        true => Ok(dir),
        false => Err(format!("host_dirs: {given} leads out of what the host's `host_dirs` allow")),
    }
}
