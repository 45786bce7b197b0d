//! cloud-init's NoCloud seed: a small FAT image, which every distribution's kernel can read.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use serde_json::json;
use shoal_sdk::agent::{files, notes};
use shoal_sdk::provider::{CloudInit, Error, Result, Vm};

/// The volume label by which cloud-init finds the seed, padded as FAT requires.
const LABEL: [u8; 11] = *b"CIDATA     ";
/// The note with the guest's host name.
const HOST_NAME: &str = "host-name";
/// The image's size is a multiple of this, with at least as much again for FAT's own tables.
const STEP_BYTES: usize = 256 << 10;

/// Writes the seed within `folder`, and returns its absolute path.
pub(crate) fn write(vm: &Vm, folder: &str, init: &CloudInit) -> Result<String> {
    // One id for all boots, so that cloud-init sets the guest up once.
    let mut meta = json!({ "instance-id": vm.uid });
    if let Some(name) = host_name(vm)? {
        meta["local-hostname"] = name.into();
    }
    let meta = meta.to_string();
    let mut contents =
        vec![("meta-data", meta.as_str()), ("user-data", init.user_data().unwrap_or_default())];
    let login = init.vendor_archive();
    contents.extend(login.as_deref().map(|login| ("vendor-data", login)));
    let image = build_fat_image(&contents)
        .map_err(|error| Error::Failed(format!("cannot make cloud-init's seed: {error}")))?;
    let path = format!("{folder}/seed.img");
    files::write(&path, image)?;
    Ok(format!("{}/{path}", files::root()))
}

/// The host name of the guest's first boot, since any other would make cloud-init rename the guest.
/// `None` if it was not noted, in which case cloud-init keeps the guest's current name.
fn host_name(vm: &Vm) -> Result<Option<String>> {
    if !vm.has_run {
        notes::set(vm, HOST_NAME, &vm.host_name())?;
    }
    Ok(notes::get(vm, HOST_NAME)?)
}

fn build_fat_image(contents: &[(&str, &str)]) -> io::Result<Vec<u8>> {
    let bytes: usize = contents.iter().map(|(_, text)| text.len()).sum();
    let mut image = Cursor::new(vec![0; bytes.next_multiple_of(STEP_BYTES) + STEP_BYTES]);
    fatfs::format_volume(&mut image, FormatVolumeOptions::new().volume_label(LABEL))?;
    image.set_position(0);
    let volume = FileSystem::new(&mut image, FsOptions::new())?;
    for (name, text) in contents {
        volume.root_dir().create_file(name)?.write_all(text.as_bytes())?;
    }
    volume.unmount()?;
    Ok(image.into_inner())
}
