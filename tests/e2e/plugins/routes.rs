//! Routes by HTTP upgrade and by Unix socket, which `tunnel` gives as its VMs' options say.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use super::gateway::Gateway;
use crate::harness::{Cluster, Port, Sshd, assert_has, plugin, serve_http};

const UPGRADE: &str = "['Upgrade', 'tcp']";

fn with_tunnel(cluster: &Cluster, keys: &str) -> String {
    let path = cluster.write("tunnel.wasm", plugin("tunnel"));
    format!(
        "capacity = {{ cpu = 64, memory = '1TiB' }}\n[providers.tunnel]\nplugin = '{path}'\n{keys}"
    )
}

#[test]
fn an_upgrade_carries_scripts_commands_and_ports_with_the_provider_s_tls_and_proxy() {
    let (mut cluster, closed) = (Cluster::empty(), Port::reserve());
    let sshd = Sshd::new().start_in(&cluster.path(""));
    let ports = vec![(22, format!("127.0.0.1:{}", sshd.port.number)), (80, serve_http())];
    let Gateway { origin, keys } = Gateway::start(&cluster.path(""), closed.number, ports);
    cluster.add("ash", &with_tunnel(&cluster, &format!("{keys}allow.origins = ['{origin}']")));
    let shoal = cluster.at("ash");
    let start = |name: &str, origin: &str, headers: &str, keys: &str| {
        shoal.apply(&format!(
            "[[vm]]\nname = '{name}'\n{keys}\n\
             options.tunnel.upgrade = {{ url = '{origin}/ports/', headers = [{headers}] }}"
        ));
        shoal.wait(name, "running");
    };
    let admitted = format!("{UPGRADE}, ['Authorization', 'sesame']");
    start("db", &origin, &admitted, &(sshd.login() + "startup.script = 'echo in $SHOAL_VM_NAME'"));
    shoal.await_script("db", 0);
    assert_has(shoal.ok("logs db --only script"), "in db\n");
    shoal.assert_runs_commands("db");
    shoal.assert_forwards_http("db", 80);

    let ungranted = origin.replace("https:", "http:");
    for (name, origin, headers, cause) in [
        ("stranger", &origin, UPGRADE, "401 Unauthorized instead of upgrading: unknown token"),
        ("plain", &origin, "", "needs an `upgrade` header"),
        ("astray", &ungranted, &admitted, &format!("the provider may not reach {ungranted}")),
    ] {
        start(name, origin, headers, "");
        shoal.fails(&format!("exec {name} -- true"), cause);
    }
    assert_has(cluster["ash"].locally().ok("doctor"), &format!("may not reach {ungranted}"));
    assert!(!cluster["ash"].log().contains("sesame"));
}

#[test]
fn a_socket_is_reached_however_long_its_path_is() {
    let mut cluster = Cluster::empty();
    let (folder, temporary) = (cluster.path(&"long".repeat(40)), cluster.path("tmp"));
    let granted = folder.join("socket").display().to_string();
    cluster.prepare("ash", &with_tunnel(&cluster, &format!("allow.sockets = ['{granted}']")));
    cluster.agent_mut("ash").launcher =
        vec!["env".into(), format!("TMPDIR={}", temporary.display())];
    [&folder, &temporary].iter().for_each(|path| std::fs::create_dir(path).unwrap());
    cluster.enrol("ash");
    let (shoal, own) = (cluster.at("ash"), format!("./{}", "long".repeat(40)));
    let files = cluster["ash"].dir.join("providers/ash/tunnel/files");

    for (name, path) in [("granted", granted), ("own", own)] {
        shoal.apply(&format!("[[vm]]\nname = '{name}'\noptions.tunnel.unix = '{path}'"));
        shoal.wait(name, "running");
        // It could not be bound where it goes.
        let listener = UnixListener::bind(cluster.path("s")).unwrap();
        std::fs::rename(cluster.path("s"), files.join(&path)).unwrap();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                socket.write_all(b"hello\n").ok();
                BufReader::new(socket).lines().map_while(Result::ok).find(String::is_empty);
            }
        });
        assert_has(shoal.ok(&format!("logs {name}")), "hello");
        shoal.assert_forwards_http(name, 80);
    }
    assert_eq!(temporary.read_dir().unwrap().count(), 0, "a link was left behind");
}
