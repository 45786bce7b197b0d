//! Hands on what one test's agent compiled, which saves each later agent a second or more.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use shoal_os::files::{create_private_dir, write_durably};

type Files = Arc<Vec<(OsString, Vec<u8>)>>;

/// By the plugins that `agent.toml` names, so that an agent gets only what it would have made.
static KEPT: Mutex<BTreeMap<String, Files>> = Mutex::new(BTreeMap::new());

fn plugins_of(dir: &Path) -> String {
    let names = |line: &&str| line.contains("providers") || line.starts_with("plugin");
    fs::read_to_string(dir.join("agent.toml")).unwrap().lines().filter(names).collect()
}

pub(super) fn keep(dir: &Path) {
    let is_whole = |path: &Path| path.extension().is_some_and(|it| it == "cwasm" || it == "sum");
    let read = || {
        let files = fs::read_dir(dir.join("compiled")).into_iter().flatten().flatten();
        let files = files.filter(|file| is_whole(&file.path()));
        Arc::new(files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect())
    };
    KEPT.lock().unwrap().entry(plugins_of(dir)).or_insert_with(read);
}

pub(super) fn hand_to(dir: &Path) {
    let Some(files) = KEPT.lock().unwrap().get(&plugins_of(dir)).cloned() else { return };
    let folder = dir.join("compiled");
    create_private_dir(&folder).unwrap();
    files.iter().for_each(|(name, bytes)| write_durably(&folder.join(name), bytes).unwrap());
}
