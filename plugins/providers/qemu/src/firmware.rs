//! Chooses between a BIOS and UEFI for a disk, and finds the host's UEFI.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shoal_sdk::agent::{files, notes};
use shoal_sdk::provider::{Error, Result, Vm};

use crate::disk::qemu_img;
use crate::platform::Platform;
use crate::{Qemu, hash, partitions};

/// UEFI's code and the template of its variables, under a folder such as `/usr/share`. None of
/// the templates has keys, so Secure Boot is off.
const X86: [[&str; 2]; 7] = [
    // Debian and Ubuntu, and their older releases.
    ["OVMF/OVMF_CODE_4M.fd", "OVMF/OVMF_VARS_4M.fd"],
    ["OVMF/OVMF_CODE.fd", "OVMF/OVMF_VARS.fd"],
    // Fedora and RHEL.
    ["edk2/ovmf/OVMF_CODE.fd", "edk2/ovmf/OVMF_VARS.fd"],
    // Arch.
    ["edk2/x64/OVMF_CODE.4m.fd", "edk2/x64/OVMF_VARS.4m.fd"],
    // openSUSE.
    ["qemu/ovmf-x86_64-4m-code.bin", "qemu/ovmf-x86_64-4m-vars.bin"],
    // QEMU's own, as Homebrew installs it.
    ["qemu/edk2-x86_64-code.fd", "qemu/edk2-i386-vars.fd"],
    // RHEL 8.
    ["OVMF/OVMF_CODE.secboot.fd", "OVMF/OVMF_VARS.fd"],
];
const ARM: [[&str; 2]; 4] = [
    // Debian, Ubuntu, Fedora and RHEL.
    ["AAVMF/AAVMF_CODE.fd", "AAVMF/AAVMF_VARS.fd"],
    ["edk2/aarch64/QEMU_CODE.fd", "edk2/aarch64/QEMU_VARS.fd"],
    ["qemu/aavmf-aarch64-code.bin", "qemu/aavmf-aarch64-vars.bin"],
    ["qemu/edk2-aarch64-code.fd", "qemu/edk2-arm-vars.fd"],
];
/// How a kernel begins if UEFI can start it.
const EFI_PROGRAM: &[u8] = b"MZ";
/// The note with the [`Kind`] that was chosen for a VM's first boot.
const CHOSEN: &str = "firmware";
const LIST_FOLDERS_TIMEOUT: Duration = Duration::from_secs(20);

/// `options.firmware`, for a disk that does not show what it needs.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Bios,
    Uefi,
}

pub(crate) enum Firmware {
    /// QEMU's own BIOS, or none where a kernel is booted directly.
    Default,
    /// The file that `settings.firmware` names.
    Custom(String),
    /// The host's code, and this VM's own copy of the variables.
    Uefi { code: String, variables: String },
}

/// The firmware for the overlay at `disk`. What it keeps goes in the VM's `folder`.
pub(crate) fn for_disk(
    settings: &Qemu,
    platform: &Platform,
    vm: &Vm,
    asked: Option<Kind>,
    [folder, disk]: [&str; 2],
) -> Result<Firmware> {
    let kind = match (asked, &settings.firmware) {
        (Some(kind), _) => kind,
        (None, Some(path)) => return Ok(Firmware::Custom(path.clone())),
        (None, None) if platform.is_arm => Kind::Uefi,
        (None, None) => {
            choose_once(vm, || Ok(partitions::is_uefi_only(&read_disk_start(folder, disk)?)))?
        }
    };
    if kind == Kind::Bios {
        return Ok(Firmware::Default);
    }
    let Some(found) = find(platform)? else {
        let packages = match platform.is_arm {
            true => "qemu-efi-aarch64 (edk2-aarch64 on RHEL)",
            false => "ovmf (edk2-ovmf on RHEL)",
        };
        let cause = format!(
            "the disk boots by UEFI, which this host lacks; install the package {packages}"
        );
        // A new VM gets `NoRoom`, since another host may have UEFI.
        return Err(if vm.has_run { Error::Failed(cause) } else { Error::NoRoom(cause) });
    };
    install(folder, found)
}

/// The firmware for a kernel that is booted directly. An Arm kernel hears the power button through
/// ACPI, which only UEFI provides. So it gets UEFI if the host has that, and the kernel is one that
/// UEFI can start.
pub(crate) fn for_kernel(
    platform: &Platform,
    vm: &Vm,
    folder: &str,
    kernel: &str,
) -> Result<Firmware> {
    let is_efi_program = || Ok(files::read_at(kernel, 0, 2)? == EFI_PROGRAM);
    if !platform.is_arm || choose_once(vm, is_efi_program)? == Kind::Bios {
        return Ok(Firmware::Default);
    }
    find(platform)?.map_or(Ok(Firmware::Default), |found| install(folder, found))
}

/// Chooses a BIOS or UEFI, and notes the choice. A VM keeps the firmware that it first booted with,
/// whatever its guest then does to its disk.
fn choose_once(vm: &Vm, wants_uefi: impl FnOnce() -> Result<bool>) -> Result<Kind> {
    if let Some(kind) = notes::get(vm, CHOSEN)? {
        return Ok(kind);
    }
    // A VM that has run but has no note is older than shoal's UEFI support, so it used a BIOS.
    let kind = if !vm.has_run && wants_uefi()? { Kind::Uefi } else { Kind::Bios };
    notes::set(vm, CHOSEN, &kind)?;
    Ok(kind)
}

fn install(folder: &str, [code, template]: [String; 2]) -> Result<Firmware> {
    // Variables fit only the code that they came with, and an upgrade may bring other code.
    let variables = format!("{folder}/uefi-{}.fd", hash::short(&template));
    if !files::exists(&variables)? {
        let partial = format!("{folder}/partial.fd");
        qemu_img(&["convert", "-t", "writeback", "-f", "raw", "-O", "raw", &template, &partial])?;
        files::rename(&partial, &variables)?;
    }
    Ok(Firmware::Uefi { code, variables: format!("{}/{variables}", files::root()) })
}

/// The first bytes of the disk, as its guest sees them.
fn read_disk_start(folder: &str, disk: &str) -> Result<Vec<u8>> {
    let copy = format!("{folder}/partitions");
    let block = format!("bs={}", partitions::HEAD_BYTES);
    let (from, to) = (format!("if={disk}"), format!("of={copy}"));
    qemu_img(&["dd", "-f", "qcow2", "-O", "raw", &block, "count=1", &from, &to])?;
    let bytes = files::read(&copy)?;
    files::remove(&copy)?;
    Ok(bytes)
}

fn find(platform: &Platform) -> Result<Option<[String; 2]>> {
    // Each line is a folder of QEMU's own data, such as /opt/homebrew/share/qemu.
    let listed = platform.command().args(["-L", "help"]).timeout(LIST_FOLDERS_TIMEOUT).text()?;
    let parents = listed.lines().filter_map(|folder| folder.trim().strip_suffix("/qemu"));
    let roots: Vec<_> = parents.chain(["/usr/share"]).collect();
    let pairs: &[_] = if platform.is_arm { &ARM } else { &X86 };
    let within = |pair: &[&str; 2]| {
        Vec::from_iter(roots.iter().map(|root| pair.map(|file| format!("{root}/{file}"))))
    };
    // A plugin cannot look at the host's files, but `qemu-img` can.
    let exists = |path: &String| qemu_img(&["info", "-U", "-f", "raw", path]).is_ok();
    Ok(pairs.iter().flat_map(within).find(|pair| pair.iter().all(exists)))
}
