//! The token, TLS, mutual TLS and the proxy.

use super::stand_in::TOKEN;
use super::{Flintlockd, ROOM, manifest};
use crate::harness::{Cluster, assert_has, text};

fn remote(name: &str, keys: &[&str]) -> String {
    format!("[remotes.{name}]\n{ROOM}{}", keys.concat())
}

#[test]
fn it_connects_with_and_without_tls_and_through_a_proxy() {
    let (plain, tls, mutual) =
        (Flintlockd::with(false, &[]), Flintlockd::with(true, &[]), Flintlockd::start());
    let proxy = |daemon: &Flintlockd| format!("proxy = {}\n", daemon.tell("look")["proxy"]);
    let bare_endpoint = tls.bare_keys().replace("endpoint = 'https://", "endpoint = '");
    let remotes = [
        ("plain", [plain.bare_keys(), String::new()]),
        ("plain-proxied", [plain.bare_keys(), proxy(&plain)]),
        ("tls", [bare_endpoint, tls.ca()]),
        ("mutual-proxied", [mutual.keys(), proxy(&mutual)]),
    ];
    let tables = remotes.each_ref().map(|(name, [one, other])| remote(name, &[one, other]));
    let cluster = Cluster::of(&["ash"], &tables.concat());
    let ash = cluster.at("ash");
    for (name, _) in remotes {
        ash.apply(&format!("{}host = '{name}'\n", manifest(name)));
        ash.wait(name, "running");
    }
    assert_eq!([&plain, &tls, &mutual].map(|daemon| daemon.records().len()), [2, 1, 1]);
    let is_proxied = [&plain, &tls, &mutual].map(|daemon| daemon.tell("look")["tunnels"] != 0);
    assert_eq!(is_proxied, [true, false, true]);
}

#[test]
fn wrong_credentials_leave_the_provider_unready_with_the_cause() {
    let (daemon, other) = (Flintlockd::start(), Flintlockd::with(true, &["-token", "another"]));
    let (bare, token) = (daemon.bare_keys(), daemon.token());
    let (ca, identity) = (daemon.ca(), daemon.identity());
    let proxy = format!("proxy = {}\n", other.tell("look")["proxy"]);
    let cases: [(&str, &[&str], &str); 7] = [
        ("no-token", &[&bare, &ca, &identity], "flintlockd wants a token"),
        ("wrong-token", &[&other.keys()], "refused the token"),
        ("wrong-ca", &[&bare, &token, &other.ca(), &identity], "invalid peer certificate"),
        ("no-identity", &[&bare, &token, &ca], "`tls`"),
        ("wrong-identity", &[&bare, &token, &ca, &other.identity()], "`tls`"),
        ("no-tls", &[&bare.replace("https:", "http:"), &token], "`tls`"),
        ("closed-proxy", &[&daemon.keys(), &proxy], "tunnel"),
    ];
    let cluster = Cluster::of(&["ash"], &cases.map(|(name, keys, _)| remote(name, keys)).concat());
    for (name, _, cause) in cases {
        let provider =
            &cluster.at("ash").json(&format!("get host {name}"))["status"]["providers"][0];
        assert_eq!(provider["ready"], false, "{name}");
        assert_has(text(&provider["message"]), cause);
    }
    assert_eq!(daemon.calls("ListMicroVMs") + other.calls("ListMicroVMs"), 0);
    assert!(!cluster["ash"].log().contains(TOKEN));
}
