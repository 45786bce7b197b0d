//! `agent.toml`, and the disk that the directory is on.

use anyhow::{bail, ensure};
use shoal_model::checkup::Check;
use shoal_os::machine::free_disk_mib;

use crate::config::{Settings, hook_fault};
use crate::{Dir, Release};

pub(super) const CONFIGURATION: &str = "configuration";
pub(super) const DISK: &str = "disk";

/// The free space below which the disk is a fault. Less than this, and the ledger may not take its
/// next large write.
const TOO_LITTLE_MIB: u64 = 64;
/// The free space below which the disk gets a warning: about one guest's disk.
const LITTLE_MIB: u64 = 2048;
const PROBE: &str = "doctor.probe";

pub(super) fn check_configuration(dir: &Dir, release: Release) -> Result<Settings, Box<Check>> {
    let read = || {
        let (settings, joined_as) = (Settings::load(dir)?, dir.joined_name()?);
        settings.check_plugins(dir, release.builtins)?;
        ensure!(
            settings.identity.name == joined_as,
            "`name` must be {joined_as}, under which this agent joined"
        );
        if let Some(fault) = settings.hooks.iter().find_map(hook_fault) {
            bail!(fault);
        }
        Ok(settings)
    };
    read().map_err(|error| Box::new(configuration_fault(dir, error)))
}

pub(super) fn configuration_ok(dir: &Dir) -> Check {
    Check::ok(CONFIGURATION, dir.config_path().display())
}

pub(super) fn configuration_fault(dir: &Dir, error: anyhow::Error) -> Check {
    let mend = format!("edit {}, then reload or start the agent", dir.config_path().display());
    Check::fault(CONFIGURATION, error, mend)
}

pub(super) fn check_free_disk(dir: &Dir) -> Check {
    let path = dir.root().display();
    let make_room = "free some space there: delete VMs, or images that are no longer used";
    let free = match free_disk_mib(dir.root()) {
        Ok(free) => free,
        Err(error) => {
            return Check::fault(DISK, format!("{path}: {error}"), "see that its disk is mounted");
        }
    };
    let little = format!("only {free}MiB is free for {path}");
    if free < TOO_LITTLE_MIB {
        return Check::fault(DISK, little, make_room);
    }
    if let Err(error) = dir.write(PROBE, "\n") {
        let mend = "see that its disk is mounted for writing, and that the agent's user owns it";
        return Check::fault(DISK, error, mend);
    }
    std::fs::remove_file(dir.join(PROBE)).ok();
    match free {
        ..LITTLE_MIB => Check::warning(DISK, little, make_room),
        _ => Check::ok(DISK, format!("{}GiB is free for {path}", free >> 10)),
    }
}
