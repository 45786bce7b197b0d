//! Saved clusters.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::Account;
use crate::harness::{Cluster, SIM, assert_has, shoal};

#[test]
fn a_context_is_checked_kept_private_and_fails_over() {
    let (mut cluster, other) = (Cluster::of(&["ash", "birch"], SIM), Cluster::of(&["elm"], SIM));
    let folder = cluster.path("config");
    let user = shoal().env("XDG_CONFIG_HOME", folder.to_str().unwrap()).env("SHOAL_DIR", "");
    let add = |name: &str, cluster: &Cluster, agent: &str| {
        let (url, ca) = (cluster[agent].url(), cluster.ca());
        format!("context add {name} --url {url} --ca {ca} --token-file -")
    };
    user.fails("get vms", "shoal context add");
    user.clone().input("wrong").fails(&add("lab", &cluster, "ash"), "does not know the token");
    assert_eq!(user.json("context list")["items"], json!([]));

    let token = Account::create(&cluster, "ci", "--role write").token;
    let flags = add("lab", &cluster, "ash") + " --discover";
    assert_has(user.clone().input(token.clone()).ok(&flags), &cluster["birch"].url());
    user.clone().input(token.clone()).fails(&flags, "give --replace");
    user.clone().input(other.token()).ok(&add("far", &other, "elm"));
    assert_eq!(user.place("web"), "elm");
    user.fails("context use near", "there is no context named near");
    user.ok("context use lab");
    cluster.kill("ash");
    assert_eq!(user.place("web"), "birch");
    assert_has(user.ok("--context far get hosts"), "elm");
    assert_has(user.clone().env("SHOAL_CONTEXT", "far").ok("account whoami"), "admin");
    user.clone().env("SHOAL_DIR", "/mistyped").fails("get vms", "no agent in /mistyped");
    assert_has(user.ok("--context far reload"), "elm reloaded");
    // The context's token is not sent to another cluster.
    let elsewhere = user.clone().env("SHOAL_URL", other["elm"].url()).env("SHOAL_CA", other.ca());
    elsewhere.fails("get vms", "SHOAL_TOKEN is not set");

    let file = folder.join("shoal/contexts.toml");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!(user.ok("context list") + &user.ok("context list -o json")).contains(&token));
    user.ok("context delete lab");
    user.fails("get vms", "shoal context add");
    assert!(!fs::read_to_string(&file).unwrap().contains(&token));
    fs::write(&file, format!("token = '{token}")).unwrap();
    let run = user.run("get vms");
    assert!(run.stderr.contains("is damaged") && !run.stderr.contains(&token), "{run:?}");
}
