//! A real guest in the lender's QEMU, reached from the borrower. It is isolated, so it reaches nothing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use super::HOME;
use crate::harness::{Cluster, Port, QUICK_BOOT, assert_has, eventually, guest_folder};

const PROGRAM: &str =
    if cfg!(target_arch = "aarch64") { "qemu-system-aarch64" } else { "qemu-system-x86_64" };

/// Returns the lender, whose `birch` has QEMU, and the borrower. `network` is among the offer's options.
pub(super) fn lend_qemu(network: &str) -> (Cluster, Cluster) {
    let qemu = format!(
        "capacity = {{ cpu = 4, memory = '1GiB' }}\n[providers.qemu]\n\
         allow = {{ programs = ['{PROGRAM}', 'qemu-img'], sockets = ['127.0.0.1:*'] }}\n\
         settings.image_dirs = ['{}']",
        guest_folder()
    );
    // The borrower talks to one agent, and another has the guest.
    let mut lender = Cluster::of(&["ash"], "");
    lender.add("birch", &qemu);
    let ash = lender.at("ash");
    ash.apply(&format!(
        "[[offer]]\nname = 'spare'\nshare = 50\noptions.qemu = {{ kernel = 'vmlinuz', \
         initrd = 'initrd', kernel_cmdline = '{QUICK_BOOT} ssh=yes', {network} }}",
    ));
    let ticket =
        ash.ok(&format!("offer ticket spare --address 127.0.0.1:{}", lender["ash"].port.number));
    let cluster = Cluster::of(&[HOME], "hooks.mint = ['echo', 'JOB=seven']");
    cluster[HOME].locally().ok(&format!("offer import {ticket}"));

    (lender, cluster)
}

#[test]
fn a_borrower_runs_its_script_and_commands_in_a_lent_guest() {
    let (lender, cluster) = lend_qemu("isolated = true");
    let home = cluster.at(HOME);
    home.apply(
        "[[vm]]\nname = 'web'\ncpu = 1\nmemory = '128MiB'\nlogin.username = 'admin'\n\
         startup = { script = 'echo \"$SHOAL_VM_NAME has $JOB\"', env_from = 'mint' }",
    );
    assert_eq!(home.wait("web", "ready")["simulated"], false);
    let log = eventually("the script ends", || {
        Some(home.ok("logs web"))
            .filter(|log| log.contains("web has seven") && log.contains("SSH is listening"))
    });
    assert_eq!(log.matches("SSH is listening").count(), 1, "{log}");
    assert_eq!(home.ok("exec web -- id -un").trim(), "admin");

    let port = Port::reserve();
    let mut command = home.command(&format!("port-forward web {}:80", port.number));
    let mut forward = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(forward.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let page = TcpStream::connect(("127.0.0.1", port.number)).and_then(|mut socket| {
        let mut page = String::new();
        socket.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        socket.read_to_string(&mut page).map(|_| page)
    });
    forward.kill().and_then(|()| forward.wait()).unwrap();
    assert_has(page.unwrap(), "hello");
    home.remove("web");
    assert_eq!(lender["birch"].jobs(), []);
    let kept = home.ok("logs web -f");
    assert!(
        kept.contains("web has seven") && kept.matches("SSH is listening").count() == 1,
        "{kept}"
    );
}
