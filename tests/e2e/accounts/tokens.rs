//! A token's life, and the record of what it did.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use super::Account;
use crate::harness::{Cluster, Lines, SIM, assert_has, eventually};

#[test]
fn a_revocation_reaches_every_agent_and_ends_streams() {
    let mut cluster = Cluster::of(&["ash", "birch", "cedar"], SIM);
    let token = Account::create(&cluster, "ci", "--role write,connect").token;
    let ci = |cluster: &Cluster, agent| cluster.at(agent).env("SHOAL_TOKEN", &token);
    ci(&cluster, "cedar").place("web --host birch");
    ci(&cluster, "cedar").wait("web", "running");
    let mut follow = ci(&cluster, "birch").command("logs web -f");
    let mut log = Lines::of(follow.stderr(Stdio::null()));
    log.until("simulated");

    cluster.kill("cedar");
    cluster.at("ash").ok("account delete ci");
    for agent in ["ash", "birch"] {
        ci(&cluster, agent).fails("get vms", "revoked");
    }
    assert_eq!(log.exit_code(), Some(1));
    // Even its very first answer knows of it.
    cluster.spawn("cedar");
    let reply = eventually("cedar answers", || {
        Some(ci(&cluster, "cedar").run("get vms"))
            .filter(|run| run.code == Some(0) || run.stderr.contains("token"))
    });
    assert_has(reply.stderr, "revoked");
}

#[test]
fn an_agent_that_was_frozen_catches_up_before_it_takes_a_token() {
    let cluster = Cluster::of(&["ash", "birch", "cedar"], SIM);
    let ci = Account::create(&cluster, "ci", "--role read");
    cluster["cedar"].signal(Signal::STOP);
    eventually("it has long been away", || {
        cluster.at("ash").ok("get events").contains("is unreachable").then_some(())
    });
    cluster.at("ash").ok("account delete ci");
    cluster["cedar"].signal(Signal::CONT);
    assert_eq!(ci.http("cedar", "GET vms").status, 401);
}

#[test]
fn a_token_expires_and_a_rotation_replaces_it() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let (ash, first) = (cluster.at("ash"), Account::create(&cluster, "ci", "--role READ --ttl 1s"));
    eventually("it expires", || (first.http("birch", "GET vms").status == 401).then_some(()));
    first.at("birch").fails("get vms", "shoal account rotate ci");
    assert_eq!(
        ash.json("get account ci")["status"],
        json!({ "expired": true, "created_by": "admin" })
    );

    let token = ash.ok("account rotate ci --ttl 1h").trim().to_owned();
    let second = Account { cluster: &cluster, token };
    assert_has(second.at("birch").ok("account whoami"), "ci, with read");
    second.at("birch").fails("run web", "this needs the role write");
    first.at("birch").fails("get vms", "revoked");
    assert!(!ash.ok("get accounts -o json").contains(&second.token));

    ash.fails("account create ci --role read", "the account ci exists");
    ash.fails("account create local --role read", "choose another name");
    ash.fails("account rotate nobody", "there is no account named nobody");
    for (body, cause) in [
        (json!({ "name": "a" }), "roles: is missing"),
        (json!({ "name": "a", "roles": ["root"] }), "roles"),
        (json!({ "name": "a", "roles": ["read"], "expires_at": "2001-01-01T00:00:00Z" }), "passed"),
    ] {
        let reply = cluster.http("ash", "POST accounts", body);
        assert_eq!(reply.status, 422);
        assert_has(reply.body["detail"].to_string(), cause);
    }
    assert_eq!(ash.list("accounts").len(), 2);

    // A host's own token is the way back in.
    let (local, old) = (cluster["birch"].locally(), cluster.at("ash"));
    let new = old.clone().env("SHOAL_TOKEN", local.ok("account rotate admin"));
    old.fails("get vms", "revoked");
    new.ok("get accounts");
}

#[test]
fn events_say_who_changed_what() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let (ash, ci) =
        (cluster.at("ash"), Account::create(&cluster, "ci", "--role write").at("birch"));
    ci.place("web");
    ci.wait("web", "running");
    ci.ok("stop web");
    ash.remove("web");
    ci.apply("[[pool]]\nname = 'runners'\nreplicas = 0\ntemplate.cpu = 1");
    ash.ok("scale runners 1");
    ash.ok("policy set binpack");
    cluster["birch"].locally().ok("host cordon ash");
    let wanted = [
        ["ci", "created", "admin"],
        ["web", "created", "ci"],
        ["web", "deleted", "admin"],
        ["runners", "created", "ci"],
        ["ash", "cordoned", "local"],
    ];
    let events = eventually("every change has its event", || {
        let events = ash.list("events");
        let deeds = events.iter().map(|it| json!([it["name"], it["reason"], it["account"]]));
        let deeds = Vec::from_iter(deeds);
        wanted.iter().all(|deed| deeds.contains(&json!(deed))).then_some(events)
    });
    let by = |name: &str, account: &str| {
        events.iter().filter(|it| it["name"] == name && it["account"] == account).count()
    };
    assert!(by("web", "ci") >= 2 && by("runners", "admin") == 1, "{events:#?}");
    assert_eq!(by("binpack", "admin"), 1, "{events:#?}");
    let by_itself = events.iter().find(|event| event["reason"] == "running").unwrap();
    assert_eq!(by_itself["account"], json!(null));
}

#[test]
fn nothing_in_a_directory_is_open_to_others_and_no_file_has_an_account_s_token() {
    let mut cluster = Cluster::empty();
    for name in ["ash", "birch"] {
        cluster.prepare(name, SIM);
        cluster.agent_mut(name).launcher =
            ["sh", "-c", r#"umask 0; exec "$0" "$@""#].map(String::from).into();
        cluster.enrol(name);
    }
    let ci = Account::create(&cluster, "ci", "--role write");
    ci.at("birch").place("web --host birch");
    ci.at("birch").wait("web", "running");
    let mut paths = Vec::from(["ash", "birch"].map(|name| cluster[name].dir.clone()));
    let mut files = 0;
    while let Some(path) = paths.pop() {
        let mode = path.metadata().unwrap().permissions().mode();
        let is_made_here = path.ends_with("agent.toml") || path.parent() == Some(&cluster.path(""));
        assert!(is_made_here || mode & 0o077 == 0, "{path:?} has the mode {mode:o}");
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let bytes = std::fs::read(&path).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&bytes).contains(&ci.token), "{path:?}");
            files += 1;
        }
    }
    assert!(files > 16, "{files}");
}
