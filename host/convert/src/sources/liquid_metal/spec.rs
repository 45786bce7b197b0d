//! The description of a microVM, which all of Liquid Metal's kinds share.

use shoal_model::Size;

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;
use crate::object::LAST_APPLIED;
use crate::output::Output;

pub(super) fn set_machine(vm: &mut Draft, spec: &Field<'_>, out: &mut Output) -> Result<()> {
    let (cpu, memory) = (spec.get("vcpu").require()?, spec.get("memoryMb").require()?);
    vm.copy("image", &spec.get("rootVolume.image").require()?)?;
    vm.set("cpu", &cpu, cpu.count()?);
    vm.set("memory", &memory, memory.count()?.map(|mib| Size { mib }.to_string()));
    vm.copy_entries("labels", &spec.get("labels"))?;

    let mut options = Draft::table(spec);
    options.copy("hypervisor", &spec.get("provider"))?;
    options.put("kernel", convert_boot_file(&spec.get("kernel"))?);
    options.copy_entries("kernel_cmdline", &spec.get("kernelCmdline"))?;
    if spec.get("initrd").value.as_object().is_some_and(|keys| !keys.is_empty()) {
        options.put("initrd", convert_boot_file(&spec.get("initrd"))?);
    }
    options.put("root_volume", convert_volume(&spec.get("rootVolume"))?);
    for from in spec.get("volumes").items()? {
        if from.get("virtiofsPath").is_given() {
            vm.push("host_dirs", convert_host_dir(&from, out)?);
            continue;
        }
        let mut volume = convert_volume(&from)?;
        volume.copy("image", &from.get("image").require()?)?;
        volume.copy("mount_point", &from.get("mountPoint"))?;
        options.push("volumes", volume);
    }
    for from in spec.get("networkInterfaces").items()? {
        options.push("interfaces", convert_interface(&from)?);
        if from.get("type").value != "tap" && !spec.get("provider").is_given() {
            let advice = "give its hosts settings.hypervisor = \"cloudhypervisor\", or use tap";
            out.note(&from.get("type"), format!("Firecracker has no macvtap; {advice}"));
        }
    }
    vm.put("options.flintlock", options);
    Ok(())
}

pub(super) fn copy_metadata(vm: &mut Draft, metadata: &Field<'_>) -> Result<()> {
    vm.copy_entries("labels", &metadata.get("labels"))?;
    let annotations = metadata.get("annotations").entries()?;
    // Drop kubectl's copy of the object: it holds the user data, and any reader sees annotations.
    let mut kept = annotations.iter().filter(|(key, _)| *key != LAST_APPLIED);
    kept.try_for_each(|(key, field)| vm.copy_entry("annotations", key, field))
}

/// Sets the login from the first user, since a VM has only one.
pub(super) fn set_login(vm: &mut Draft, users: &Field<'_>, out: &mut Output) -> Result<()> {
    let users = users.items()?;
    let Some(first) = users.first().map(|first| first.get("user")) else { return Ok(()) };
    for user in &users {
        if user.get("user").look() != first.look() {
            out.decline(user, "a VM has one login; add other users in its `user_data`");
            continue;
        }
        vm.copy("login.username", &user.get("user"))?;
        for key in user.get("authorizedKeys").items()? {
            vm.push_text("login.ssh_keys", &key)?;
        }
    }
    Ok(())
}

fn convert_boot_file(from: &Field<'_>) -> Result<Draft> {
    let mut file = Draft::table(from);
    file.copy("image", &from.get("image").require()?)?;
    file.copy("filename", &from.get("filename"))?;
    Ok(file)
}

fn convert_volume(from: &Field<'_>) -> Result<Draft> {
    let mut volume = Draft::table(from);
    volume.copy("id", &from.get("id"))?;
    copy_read_only(&mut volume, from)?;
    Ok(volume)
}

fn convert_host_dir(from: &Field<'_>, out: &mut Output) -> Result<Draft> {
    let mut folder = Draft::named(from, from.get("id"))?;
    folder.copy("path", &from.get("virtiofsPath"))?;
    copy_read_only(&mut folder, from)?;
    let point = format!("/mnt/{}", from.get("id").text()?);
    if !from.get("mountPoint").take_if(&point) {
        out.decline(&from.get("mountPoint"), format!("a host's folder is mounted at {point}"));
    }
    Ok(folder)
}

fn copy_read_only(volume: &mut Draft, from: &Field<'_>) -> Result<()> {
    if from.get("readOnly").flag()? == Some(true) {
        volume.set("read_only", &from.get("readOnly"), true);
    }
    Ok(())
}

fn convert_interface(from: &Field<'_>) -> Result<Draft> {
    let (mut interface, link) = (Draft::table(from), from.get("type"));
    interface.copy("device", &from.get("guestDeviceName"))?;
    match &*link.text()? {
        "tap" => interface.set("type", &link, "tap"),
        // With no type the daemon makes a macvtap, where shoal's default is a tap.
        "macvtap" | "" => interface.set("type", &link, "macvtap"),
        other => return Err(link.fault(format!("{other:?} is no type; write tap or macvtap"))),
    }
    interface.copy("mac", &from.get("guestMac"))?;
    interface.copy("address", &from.get("address"))?;
    Ok(interface)
}
