//! A password, a script variable and `user_data` are planted, and looked for everywhere.

use std::process::Command;

use serde_json::json;

use super::Account;
use crate::access::{guest, qemu};
use crate::harness::{Cluster, SIM, assert_has, eventually, outputs};

/// In every secret. It is put together here, so that no command line of the test's own has it.
const PLANTED: &str = concat!("plan", "ted");

fn keys(script: &str) -> String {
    format!(
        "login = {{ username = 'admin', password = '{PLANTED}-password' }}\n\
         user_data = \"#cloud-config\\n# {PLANTED}-data\"\n\
         startup = {{ script = '{script}', env.KEY = '{PLANTED}-variable' }}"
    )
}

#[test]
fn secrets_reach_the_guest_and_no_log_event_metric_command_line_or_reader() {
    let mut cluster = Cluster::empty();
    for (name, config) in [("ash", qemu("")), ("birch", SIM.into())] {
        cluster.prepare(name, &config);
        cluster.agent_mut(name).launcher = ["env", "SHOAL_LOG=debug"].map(String::from).into();
        cluster.enrol(name);
    }
    let (admin, keys) = (cluster.at("birch"), keys("echo ${#KEY} letters; sleep 600"));
    admin.ok("policy shadow binpack");
    admin.apply(&format!(
        "{}[[vm]]\nname = 'queued'\ncpu = 999\n{keys}\n\
         [[pool]]\nname = 'runners'\nreplicas = 1\n[pool.template]\nprovider = 'sim'\n{keys}\n\
         [[task]]\nname = 'site'\nhost = 'birch'\n[[task.vm]]\nname = 'till'\n{keys}\n\
         [[task.pool]]\nname = 'lanes'\nreplicas = 1\n[task.pool.template]\n{keys}",
        guest("web", "ssh=yes", &keys)
    ));
    eventually("the script has its variable", || {
        admin.run("logs web --only script").stdout.contains("16 letters").then_some(())
    });
    assert_eq!(admin.ok("get vm web -o json").matches(PLANTED).count(), 3);

    let mut seen = vec![outputs(Command::new("ps").args(["-A", "-ww", "-o", "args"])).concat()];
    assert_has(&seen[0], "qemu-system");
    let (reader, writer) = (
        Account::create(&cluster, "reader", "--role read"),
        Account::create(&cluster, "writer", "--role write"),
    );
    let document = cluster.http("ash", "GET openapi.json", "").body;
    let paths = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, it)| it["get"]["security"][0]["account"][0] == "read");
    for (path, _) in paths {
        let names = ["web", "queued", "runners", "site", "site.till", "ash"];
        for name in &names[..if path.contains("{name}") { names.len() } else { 1 }] {
            let request = format!("GET ../..{}", path.replace("{name}", name));
            seen.push(reader.http("ash", &request).body.to_string());
        }
    }
    for (kind, name) in [("vm", "web"), ("vm", "queued"), ("pool", "runners"), ("task", "site")] {
        seen.push(reader.at("ash").ok(&format!("describe {kind} {name}")));
        // What a reader is shown can be applied again, and changes nothing.
        let printed = reader.at("ash").ok(&format!("get {kind} {name} -o json"));
        assert_has(&printed, "(redacted)");
        assert_has(writer.at("ash").apply(&printed), "unchanged");
    }
    let mut web = reader.at("ash").json("get vm web");
    web["priority"] = json!(7);
    assert_has(writer.at("ash").apply(&web.to_string()), "updated");
    assert_eq!(admin.ok("get vm web -o json").matches(PLANTED).count(), 3);
    web["name"] = json!("copy");
    writer.at("ash").input(web.to_string()).fails("apply -f -", "no stored value to keep");

    let changes = ["POST vms/queued/stop", "POST vms/queued/start", "DELETE vms/queued"];
    for request in changes.into_iter().chain(["DELETE pools/runners", "DELETE tasks/site"]) {
        let reply = writer.http("ash", request);
        assert_eq!(reply.status, 200, "{request}: {reply:?}");
        seen.push(reply.body.to_string());
    }
    admin.remove("web");
    for agent in ["ash", "birch"] {
        seen.extend([cluster[agent].log(), cluster.at(agent).ok("get events -o json")]);
    }
    for text in &seen {
        assert!(!text.contains(PLANTED) && !text.contains("_derived"), "{text}");
    }
}
