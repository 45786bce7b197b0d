//! Real Linux guests in QEMU. Each is isolated, so it reaches nothing.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Signal, kill_process, kill_process_group, test_kill_process_group};

use crate::harness::{
    Cluster, QUICK_BOOT, Shoal, assert_has, eventually, guest_folder, shoal, text,
};

const PROGRAM: &str =
    if cfg!(target_arch = "aarch64") { "qemu-system-aarch64" } else { "qemu-system-x86_64" };

fn qemu() -> String {
    format!(
        "capacity = {{ cpu = 4, memory = '1GiB' }}\ndefaults = {{ cpu = 1, memory = '128MiB' }}\n\
         [providers.qemu]\nallow.programs = ['{PROGRAM}', 'qemu-img']\n\
         settings.image_dirs = ['{}', '../images, etc']",
        guest_folder()
    )
}

fn guest(name: &str, cmdline: &str, keys: &str) -> String {
    format!(
        "[[vm]]\nname = '{name}'\n{keys}\noptions.qemu = {{ kernel = 'vmlinuz', initrd = 'initrd', \
         kernel_cmdline = '{QUICK_BOOT} guest={name} {cmdline}', isolated = true }}\n"
    )
}

/// Waits until the console has shown `part` this many times, and returns all of it.
#[track_caller]
fn console(shoal: &Shoal, vm: &str, part: &str, times: usize) -> String {
    eventually(&format!("{vm} prints {part}"), || {
        Some(shoal.ok(&format!("logs {vm}"))).filter(|log| log.matches(part).count() >= times)
    })
}

fn with_image(name: &str, bytes: &[u8]) -> (Cluster, String) {
    let cluster = Cluster::of(&["ash"], &qemu());
    std::fs::create_dir(cluster.path("images, etc")).unwrap();
    let path = cluster.write(&format!("images, etc/{name}"), bytes);
    (cluster, path)
}

#[test]
fn a_guest_boots_outlives_its_agent_and_is_read_through_another() {
    let mut cluster = Cluster::empty();
    cluster.add("ash", "");
    cluster.add("birch", &qemu());
    let ash = cluster.at("ash");
    ash.apply(&guest("web", "", "cpu = 2"));
    assert_eq!(ash.wait("web", "ready")["simulated"], false);
    assert_has(console(&ash, "web", "MiB, boot", 1), ", 2 CPU,");

    cluster.restart("birch");
    let ticks = ash.ok("logs web").matches("up for").count();
    let mut follower = ash.command("logs web -f").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.by_ref().filter(|line| line.contains("up for")).nth(ticks).unwrap();
    assert_eq!(ash.ok("logs web").matches("hello from web").count(), 1);
    assert_has(ash.ok("get events birch"), "adopted 1 VM");

    let [(_, group)] = cluster["birch"].jobs()[..] else { panic!("not one job") };
    ash.remove("web");
    lines.for_each(drop);
    assert!(follower.wait().unwrap().success());
    assert_eq!(cluster["birch"].jobs(), []);
    eventually("QEMU is gone", || test_kill_process_group(group).err());
}

#[test]
fn a_disk_is_an_overlay_that_keeps_its_writes_and_spares_the_image() {
    let base = [&b"virgin!"[..], &[0; (1 << 20) - 7]].concat();
    let (cluster, path) = with_image("base,1.raw", &base);
    let shoal = cluster.at("ash");
    let manifest = |power: &str| {
        guest("db", "", &format!("image = 'base,1.raw'\ndisk = '64MiB'\npower = '{power}'"))
    };
    shoal.apply(&manifest("running"));
    console(&shoal, "db", "the disk of 64MiB began with virgin!", 1);

    shoal.apply(&manifest("stopped"));
    assert_eq!(shoal.wait("db", "stopped")["image_fqn"], path);
    shoal.apply(&manifest("running"));
    console(&shoal, "db", "the disk of 64MiB began with written", 1);
    assert!(std::fs::read(&path).unwrap() == base);

    shoal.remove("db");
    assert_eq!(
        std::fs::read_dir(cluster["ash"].dir.join("providers/ash/qemu/files/vms")).unwrap().count(),
        0
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_disk_image_boots_by_itself() {
    // A boot sector: for each letter, `mov al` and `out` to the serial port; then halt.
    let mut sector = vec![0xba, 0xf8, 0x03];
    sector.extend(b"from the boot sector\n".iter().flat_map(|letter| [0xb0, *letter, 0xee]));
    sector.extend([0xf4, 0xeb, 0xfd]);
    sector.resize(1 << 20, 0);
    sector[510..512].copy_from_slice(&[0x55, 0xaa]);
    let (cluster, _) = with_image("boot.img", &sector);
    cluster.at("ash").place("vm --image boot.img --option qemu.isolated=true");
    assert_has(console(&cluster.at("ash"), "vm", "\n", 1), "from the boot sector");
}

#[test]
fn each_way_that_a_guest_ends_is_told_apart() {
    let (cluster, _) = with_image("junk", &[7; 2 << 20]);
    let shoal = cluster.at("ash");
    shoal.apply(&guest("done", "then=poweroff", ""));
    assert_eq!(shoal.wait("done", "stopped")["message"], "the guest shut down");
    assert_has(shoal.ok("logs done -f"), "hello from done");
    shoal.remove("done");

    shoal.apply(&guest("killed", "", ""));
    shoal.wait("killed", "running");
    let (_, group) = cluster["ash"].jobs()[0];
    // With only its supervisor gone, the guest still runs and can still be stopped.
    kill_process(group, Signal::KILL).unwrap();
    console(&shoal, "killed", "up for", 2);
    assert_eq!(shoal.json("get vm killed")["status"]["phase"], "running");
    kill_process_group(group, Signal::KILL).unwrap();
    assert_has(text(&shoal.wait("killed", "failed")["message"]), "QEMU ended unseen");

    shoal.create(
        "junk --option qemu.kernel=junk --option qemu.initrd=junk --option qemu.isolated=true",
    );
    assert_has(text(&shoal.wait("junk", "failed")["message"]), "qemu");
    shoal.fails("run tiny --image junk --disk 1MiB", "give at least 2MiB");
}

#[test]
fn what_qemu_cannot_boot_is_refused_by_name() {
    let cluster = Cluster::of(&["ash"], &qemu());
    for (flags, cause) in [
        ("", "there is nothing to boot"),
        ("--image typo.qcow2", "image: there is no file typo.qcow2"),
        (
            &format!("--option qemu.kernel={}", cluster.ca()),
            "is not under the provider's image folders",
        ),
        ("--option qemu.kernal=vmlinuz", "options.kernal: unknown field"),
        ("--option qemu.kernel=vmlinuz --disk 1G", "there is no `image`"),
    ] {
        cluster.at("ash").fails(&format!("run vm {flags}"), cause);
    }
}

#[test]
fn a_host_that_cannot_make_disks_takes_no_vm_that_needs_one() {
    let (mut cluster, _) = with_image("disk", &[0; 512]);
    cluster["ash"].configure(&qemu().replace(", 'qemu-img'", ""));
    cluster.restart("ash");
    let status = cluster.at("ash").create("vm --image disk");
    assert_eq!(status["phase"], "pending");
    assert_has(text(&status["message"]), "may not run qemu-img");
}

#[test]
fn a_missing_qemu_is_named_and_used_once_it_is_there() {
    let mut cluster = Cluster::empty();
    let link = cluster.path(PROGRAM);
    cluster.add("ash", &qemu().replace(PROGRAM, link.to_str().unwrap()));
    assert_has(cluster.at("ash").apply(&guest("vm", "", "")), "QEMU is not installed");
    std::os::unix::fs::symlink(shoal_os::process::find_program(PROGRAM.as_ref()).unwrap(), link)
        .unwrap();
    cluster.at("ash").wait("vm", "running");

    let port = crate::harness::Port::reserve();
    let dev = format!("dev --provider qemu --hosts 1 --port {}", port.number);
    shoal().env("PATH", "/nonexistent").fails(&dev, "install the package qemu");
}
