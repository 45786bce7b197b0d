//! Hosts behind NAT: each in a network namespace that drops inbound connections.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::access::{guest, qemu};
use crate::fleets::{each, wait};
use crate::harness::{Cluster, SIM, Shoal, Sites, assert_has, eventually, shoal, text};

fn await_state(shoal: &Shoal, host: &str, state: &str) {
    shoal.ok(&format!("wait host {host} --for {state} --timeout 2m"));
}

fn status(shoal: &Shoal, what: &str) -> Value {
    shoal.json(what)["status"].take()
}

#[test]
fn a_real_guest_behind_nat_serves_logs_commands_and_ports() {
    Sites::test(|mut sites| {
        sites.add_listener("ash", "");
        sites.add_listener("birch", "");
        // They share no relay, so what passes between them crosses two.
        sites.add_outbound_via("shop", &qemu(""), &["ash"]);
        sites.add_outbound_via("mac", "", &["birch"]);
        let (cluster, mac) = (&sites.cluster, sites.at("mac"));
        assert!(!sites.can_be_dialled("shop"));
        mac.apply(&guest("vm", "ssh=yes", "login.username = 'admin'").replace("quiet ", ""));
        assert_eq!(mac.wait("vm", "ready")["host"], "shop");

        for shoal in [cluster.at("ash"), cluster.at("birch"), mac.clone()] {
            assert_has(shoal.ok("logs vm"), "Linux version");
            let outcome = shoal.exec("vm", &["sh", "-c", "echo out; echo err >&2; exit 7"], b"");
            assert_eq!(outcome, (Some(7), "out\n".into(), "err\n".into()));
        }
        mac.assert_runs_commands("vm");
        cluster.at("birch").assert_forwards_http("vm", 80);

        // A stream ends with its relay, as a failure.
        let mut follower = mac.command("logs vm -f");
        let mut follower = follower.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        follower.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        sites.cluster.kill("ash");
        assert_eq!(follower.wait_with_output().unwrap().status.code(), Some(1));
        sites.cluster.spawn("ash");
        eventually("it is reached again", || (mac.run("logs vm").code == Some(0)).then_some(()));
    });
}

#[test]
fn cut_off_it_keeps_a_vm_restarting_and_takes_work_and_then_comes_back() {
    Sites::test(|mut sites| {
        sites.add_listener("ash", "");
        sites.add_outbound("shop", SIM);
        sites.add_outbound("mac", "");
        let [ash, shop, mac] = ["ash", "shop", "mac"].map(|name| sites.at(name));
        let till = "[[vm]]\nname = 'till'\nrestart = 'always'\n";
        mac.apply(&format!("{till}options.sim = {{ end_after_ms = 1000, end_with = 'crash' }}"));
        let restarts = |shoal: &Shoal| status(shoal, "get vm till")["restart_count"].as_u64();
        eventually("it is placed", || status(&shop, "get vm till")["host"].as_str().map(drop));

        sites.cut_off("shop");
        sites.cut_off("mac");
        let before = restarts(&shop);
        eventually("it restarts", || (restarts(&shop) > before).then_some(()));
        sites.cluster.kill("shop");
        sites.cluster.spawn("shop");
        await_state(&shop, "shop", "up");
        let before = restarts(&shop);
        assert_eq!(shop.place("local"), "shop");
        shop.fails("invite", "shop is outbound only and sees no member that listens");
        assert_has(shop.ok("cluster status"), "sees 1 of 3, and 0 of 1 that listen, too few");
        eventually("it restarts again", || (restarts(&shop) > before).then_some(()));

        ["shop", "mac"].iter().for_each(|name| await_state(&ash, name, "unreachable"));
        assert_has(ash.ok("cluster status"), "ash sees 1 of 3, and 1 of 1 that listen\n");
        assert_eq!(status(&ash, "get vm till")["phase"], "unknown");
        ash.fails("logs till", "till is on shop, which is unreachable");

        sites.reconnect("shop");
        sites.reconnect("mac");
        eventually("its work is known", || (restarts(&mac) > before).then_some(()));
        assert_eq!(mac.wait("local", "running")["host"], "shop");
    });
}

#[test]
fn it_runs_a_task_repairs_it_while_cut_off_and_takes_a_change_on_return() {
    Sites::test(|mut sites| {
        sites.add_listener("ash", "");
        sites.add_outbound("shop", SIM);
        assert!(!sites.can_be_dialled("shop"));
        let [ash, shop] = ["ash", "shop"].map(|name| sites.at(name));
        let task = |vm: &str| {
            format!("[[task]]\nname = 'store'\nhost = 'shop'\nvm = [{{ name = '{vm}' }}]")
        };
        ash.apply(&task("till"));
        wait(&ash, "task store", "running");
        assert_has(ash.ok("logs store.till"), "store.till is simulated");

        sites.cut_off("shop");
        await_state(&ash, "shop", "unreachable");
        assert_has(ash.apply(&task("door")), "it waits, since shop is unreachable");
        let first = each(&shop, "/uid");
        shop.ok("delete vm store.till");
        eventually("it is made again", || {
            let vm = shop.list("vms").into_iter().find(|vm| vm["status"]["phase"] == "running")?;
            (vm["uid"] != first[0]).then_some(())
        });

        sites.reconnect("shop");
        assert_eq!(wait(&ash, "task store", "running")["observed_generation"], 2);
        assert_eq!(each(&shop, "/name"), ["store.door"]);
        assert_eq!(sites.cluster["shop"].simulated().len(), 1);
    });
}

#[test]
fn it_dials_again_when_its_nat_forgets_a_link_in_silence() {
    Sites::test(|mut sites| {
        sites.add_listener("ash", "");
        sites.add_outbound("shop", SIM);
        sites.drop_mappings("shop");
        // Nothing is asked of either agent, so it must find that out by itself.
        let links = || sites.cluster["shop"].log().matches("linked to ash").count();
        eventually("it has a new link", || (links() > 1).then_some(()));
        let ash = sites.at("ash");
        await_state(&ash, "shop", "up");
        ash.create("web");
        assert_eq!(ash.wait("web", "running")["host"], "shop");
    });
}

#[test]
fn join_writes_the_key_and_a_member_can_change_it() {
    let mut cluster = Cluster::of(&["ash"], SIM);
    let (ash, folder) = (cluster.at("ash"), cluster.path("shop"));
    let shop = shoal().before(["--dir", folder.to_str().unwrap()]);
    shop.fails("init --name shop --outbound-only", "outbound only cannot found a cluster");
    let join = format!("join {} --name shop --outbound-only", ash.ok("invite"));
    assert_eq!(shop.run(&format!("{join} --advertise shop:1")).code, Some(2));
    assert_has(shop.ok(&join), "and is outbound only");
    let written = std::fs::read_to_string(folder.join("agent.toml")).unwrap();
    assert_has(written, "listen = \"127.0.0.1:7440\"\noutbound_only = true");
    cluster["ash"].locally().fails("init --outbound-only", "--outbound-only differs from");

    cluster["ash"].configure(&format!("outbound_only = true\n{SIM}"));
    assert_has(cluster["ash"].locally().run("reload").stderr, "`outbound_only` cannot change");
    cluster.kill("ash");
    cluster.spawn("ash");
    assert_has(cluster.await_exit("ash"), "ash is the only member that listens");
    cluster["ash"].configure(SIM);
    cluster.start("ash");

    cluster.add("birch", SIM);
    ash.place("web --host birch");
    let shown = || {
        let status = status(&ash, "get host birch");
        json!([status["outbound_only"], status["address"].is_null()])
    };
    cluster["birch"].configure(&format!("outbound_only = true\nadvertise = '0.0.0.0'\n{SIM}"));
    cluster.restart("birch");
    eventually("it is outbound only", || (shown() == json!([true, true])).then_some(()));
    assert_has(ash.ok("get hosts"), "birch (outbound only)");
    assert_has(ash.ok("describe host birch"), "birch, outbound only");

    // Its invitation leads to a member that listens.
    let invitation = text(&cluster["birch"].locally().json("invite")["token"]);
    cluster.prepare("cedar", "").locally().ok(&format!("join {invitation}"));
    cluster.start("cedar");
    assert_has(cluster.at("cedar").ok("get events cedar"), "joined through ash");

    cluster["birch"].configure(SIM);
    cluster.restart("birch");
    eventually("it listens", || (shown() == json!([false, false])).then_some(()));
    assert_eq!(ash.wait("web", "running")["restart_count"], 0);
}
