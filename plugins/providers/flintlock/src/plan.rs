//! Turns a VM into the daemon's spec, refusing by name whatever the daemon would reject, ignore,
//! crash on, or retry in vain. It calls nothing, so a daemon that is down delays no placement.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde_json::Value;
use shoal_sdk::provider::{Error, HostDir, Result, Vm};

use crate::options::{File, Hypervisor, Options, Volume};
use crate::{Flintlock, addresses, cloud_init, names, network, wire};

const CPUS: RangeInclusive<i32> = 1..=64;
const FIRECRACKER_CPUS: i32 = 32;
const MEMORY_MIB: RangeInclusive<i32> = 1024..=32768;
/// The most extra volumes. With the root volume and cloud-init's disk, they reach `/dev/vdz`.
const VOLUMES: usize = 24;
/// The id of the volume that shares a host's folder. No user's id has a dot.
const SHARE_ID: &str = "host.dir";

pub(crate) fn require(holds: bool, field: &str, why: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(field, why)) }
}

pub(crate) fn build_spec(settings: &Flintlock, vm: &Vm) -> Result<wire::Spec> {
    let options: Options = vm.options()?;
    let hypervisor = options.hypervisor.unwrap_or(settings.hypervisor);
    let kernel = build_kernel(&options, hypervisor)?;
    refuse_unsupported(settings, vm, &options)?;
    let (vcpu, memory_mib) = validate_size(vm, hypervisor)?;
    let (root_volume, mut volumes) = build_volumes(vm, &options, hypervisor)?;
    let share = validate_share(settings, vm, hypervisor)?;
    volumes.extend(share.iter().map(|dir| wire::Volume {
        id: SHARE_ID.into(),
        read_only: false,
        source: Some(wire::Source { image: None, host_dir: Some(dir.path.clone()) }),
    }));
    let mounts = cloud_init::mounts(&options.volumes, share.as_ref(), hypervisor);
    let interfaces = network::build_interfaces(vm, options.interfaces, hypervisor)?;
    let why = "flintlockd never learns a guest's address; give an interface a static `address`, or \
               set `guest_agent = true`";
    let has_route = options.guest_agent || addresses::static_ip(vm).is_some();
    require(has_route || !vm.has_script(), "startup", why)?;
    Ok(wire::Spec {
        id: names::id(vm),
        namespace: names::namespace(),
        vcpu,
        memory_mib,
        kernel: Some(kernel),
        initrd: options.initrd.map(|file| build_initrd(file, hypervisor)).transpose()?,
        root_volume: Some(root_volume),
        volumes,
        metadata: cloud_init::build_metadata(vm, &settings.endpoint, mounts, &interfaces)?,
        interfaces,
        allow_guest_agent: options.guest_agent,
        uid: None,
        // Always name the hypervisor, since the checks above depend on which one is used.
        hypervisor: Some(hypervisor.name().into()),
    })
}

fn refuse_unsupported(settings: &Flintlock, vm: &Vm, options: &Options) -> Result<()> {
    let why = "flintlockd cannot size a volume; remove it, or change containerd's base_image_size";
    require(vm.disk_mib.is_none(), "disk", why)?;
    let why = "its socket is on the daemon's machine, so that must be the agent's own, reached by \
               loopback; give a static `address`";
    require(!options.guest_agent || settings.endpoint.is_loopback, "options.guest_agent", why)?;
    let why = "flintlockd keeps every volume in one pool; remove it";
    require(vm.spec::<Value>()?["storage_class"].is_null(), "storage_class", why)
}

fn validate_size(vm: &Vm, hypervisor: Hypervisor) -> Result<(i32, i32)> {
    let within = |count: u64, range: RangeInclusive<i32>, field, why| {
        let count = i32::try_from(count).ok().filter(|count| range.contains(count));
        count.ok_or_else(|| Error::invalid(field, why))
    };
    let cpu = within(vm.cpu, CPUS, "cpu", "flintlockd allows 1 to 64")?;
    // On x86 the daemon turns SMT on, and Firecracker then wants whole cores.
    let fits = cpu == 1 || (cpu % 2 == 0 && cpu <= FIRECRACKER_CPUS);
    let why = "on Firecracker give 1, or an even number up to 32";
    require(fits || hypervisor != Hypervisor::Firecracker, "cpu", why)?;
    Ok((cpu, within(vm.memory_mib, MEMORY_MIB, "memory", "flintlockd allows 1GiB to 32GiB")?))
}

fn build_kernel(options: &Options, hypervisor: Hypervisor) -> Result<wire::Kernel> {
    let why = "a microVM needs one; give kernel = { image = \"IMAGE\", filename = \"PATH\" }";
    let file = options.kernel.as_ref().ok_or_else(|| Error::invalid("options.kernel", why))?;
    let cmdline = parse_cmdline(&options.kernel_cmdline)?;
    let is_lost = hypervisor == Hypervisor::Firecracker && cmdline.contains_key("network-config");
    let why = "flintlockd writes network-config itself; use `interfaces`";
    require(!is_lost, "options.kernel_cmdline", why)?;
    Ok(wire::Kernel {
        image: validate_image("options.kernel.image", Some(&file.image))?,
        filename: validate_filename(
            "options.kernel.filename",
            file.filename.as_deref().unwrap_or(""),
        )?,
        cmdline,
        // Without this flag, no static address is applied.
        add_network_config: true,
    })
}

fn parse_cmdline(given: &Value) -> Result<BTreeMap<String, String>> {
    let field = "options.kernel_cmdline";
    let word = |word: &str| {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        (key.to_owned(), value.to_owned())
    };
    let entry = |(key, value): (&String, &Value)| match value {
        Value::String(text) => Ok((key.clone(), text.clone())),
        Value::Number(number) => Ok((key.clone(), number.to_string())),
        _ => Err(Error::invalid(field, format!("give {key} text, or \"\" for a bare word"))),
    };
    let pairs: Vec<_> = match given {
        Value::Null => Vec::new(),
        Value::String(text) => text.split_whitespace().map(word).collect(),
        Value::Object(table) => table.iter().map(entry).collect::<Result<_>>()?,
        _ => return Err(Error::invalid(field, "give a table, or text")),
    };
    let mut cmdline = BTreeMap::new();
    for (key, value) in pairs {
        // The daemon joins the entries with spaces, in any order.
        require(key != "--", field, "flintlockd keeps no order, so `--` cannot work")?;
        let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_graphic() && c != '=');
        let is_quoted = value.len() > 1 && value.starts_with('"') && value.ends_with('"');
        let is_value = value.chars().all(|c| c.is_ascii_graphic() || (c == ' ' && is_quoted))
            && value.matches('"').count() % 2 == 0;
        let why = format!("{key:?} is not one ASCII word; quote a value with spaces, in a table");
        require(is_key && is_value, field, &why)?;
        let why = format!("flintlockd keeps one value for {key}; give it once");
        require(cmdline.insert(key, value).is_none(), field, &why)?;
    }
    Ok(cmdline)
}

fn build_initrd(file: File, hypervisor: Hypervisor) -> Result<wire::Initrd> {
    let why = "flintlockd gives Cloud Hypervisor no initrd; remove it, or use Firecracker";
    require(hypervisor == Hypervisor::Firecracker, "options.initrd", why)?;
    Ok(wire::Initrd {
        image: validate_image("options.initrd.image", Some(&file.image))?,
        filename: validate_filename(
            "options.initrd.filename",
            file.filename.as_deref().unwrap_or("initrd"),
        )?,
    })
}

fn build_volumes(
    vm: &Vm,
    options: &Options,
    hypervisor: Hypervisor,
) -> Result<(wire::Volume, Vec<wire::Volume>)> {
    let mut ids = BTreeSet::new();
    let mut convert = |place: &str, volume: &Volume, default_id: String, image: String| {
        let id = volume.id.clone().unwrap_or(default_id);
        let is_id = (1..=64).contains(&id.len())
            && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        require(is_id, &format!("{place}.id"), "use up to 64 letters, digits, _ and -")?;
        require(ids.insert(id.clone()), &format!("{place}.id"), "another volume has it")?;
        let is_kept = !volume.read_only || hypervisor == Hypervisor::Firecracker;
        let why = "flintlockd gives Cloud Hypervisor every volume as writable; use Firecracker";
        require(is_kept, &format!("{place}.read_only"), why)?;
        let source = wire::Source { image: Some(image), host_dir: None };
        Ok::<_, Error>(wire::Volume { id, read_only: volume.read_only, source: Some(source) })
    };

    let root = &options.root_volume;
    require(root.mount_point.is_none(), "options.root_volume.mount_point", "it is always /")?;
    // Require a root image: the daemon accepts an initrd instead, but then cannot launch the VM.
    let root_image = match (vm.image(), &root.image) {
        (Some(one), Some(other)) if one != *other => {
            let why = "`image` names another root volume; give only one";
            return Err(Error::invalid("options.root_volume.image", why));
        }
        (None, Some(own)) => validate_image("options.root_volume.image", Some(own))?,
        (given, _) => validate_image("image", given.as_ref())?,
    };
    let root = convert("options.root_volume", root, "root".into(), root_image)?;

    require(options.volumes.len() <= VOLUMES, "options.volumes", "give 24 at most")?;
    let mut points = BTreeSet::new();
    let further = options.volumes.iter().enumerate().map(|(index, volume)| {
        let place = format!("options.volumes[{index}]");
        if let Some(point) = &volume.mount_point {
            let (field, point) = (format!("{place}.mount_point"), point.trim_end_matches('/'));
            // The mount point becomes a column of `/etc/fstab`, so it must have no whitespace.
            let is_path = point.starts_with('/')
                && !point.contains(|c: char| c.is_whitespace() || c.is_control());
            require(is_path, &field, "give an absolute path below /, without spaces")?;
            require(points.insert(point), &field, "another volume has it")?;
        }
        let image = validate_image(&format!("{place}.image"), volume.image.as_ref())?;
        convert(&place, volume, format!("volume{}", index + 1), image)
    });
    Ok((root, further.collect::<Result<_>>()?))
}

fn validate_share(
    settings: &Flintlock,
    vm: &Vm,
    hypervisor: Hypervisor,
) -> Result<Option<HostDir>> {
    let mut dirs = vm.host_dirs()?;
    let Some(dir) = dirs.pop() else { return Ok(None) };
    let check = |holds, why| require(holds, "host_dirs", why);
    let why = "Firecracker shares no folders; use hypervisor = \"cloudhypervisor\"";
    check(hypervisor == Hypervisor::CloudHypervisor, why)?;
    // The agent checked the path, and resolved its symlinks, on its own machine.
    let why = "only a flintlockd on the agent's own machine, reached by loopback, can share one";
    check(settings.endpoint.is_loopback, why)?;
    check(dirs.is_empty(), "flintlockd shares one folder at most")?;
    check(!dir.read_only, "flintlockd cannot share a folder as read-only")?;
    // The daemon pastes the path, unescaped, into a list of virtiofsd's options.
    check(!dir.path.contains([',', '\\']), "flintlockd cannot share a path that has , or \\")?;
    Ok(Some(dir))
}

/// Requires a reference with a registry and a tag, since containerd has no default for either.
fn validate_image(field: &str, reference: Option<&String>) -> Result<String> {
    let is_whole = |reference: &&String| {
        let Some((registry, path)) = reference.split_once('/') else { return false };
        (registry.contains(['.', ':']) || registry == "localhost")
            && path.contains([':', '@'])
            && !path.starts_with('/')
            && reference.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c))
    };
    let why = "give an OCI image with its registry and its tag, such as registry.example/debian:13";
    reference.filter(is_whole).cloned().ok_or_else(|| Error::invalid(field, why))
}

/// Checks that a path stays inside its image, since the daemon joins it unchecked to a folder on
/// its own machine.
fn validate_filename(field: &str, path: &str) -> Result<String> {
    let path = path.trim_start_matches('/');
    let stays_inside = !path.is_empty()
        && !path.contains(char::is_control)
        && path.split('/').all(|part| part != "..");
    require(stays_inside, field, "give the file's path in the image, such as boot/vmlinux")?;
    Ok(path.to_owned())
}
