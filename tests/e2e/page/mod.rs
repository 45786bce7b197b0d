//! The web page: its files, `shoal ui`, and the tests in `tests/page`, which drive a browser.

mod proxy;

use std::process::Command;

use serde_json::{Map, json};

use crate::access::{guest, qemu};
use crate::harness::{Cluster, SIM, assert_has, outputs};

const HOST: &str = "capacity = { cpu = 16, memory = '64GiB' }\n\
    labels = { note = '<img src=x onerror=alert(1)>' }\n[providers.sim]\n";
/// Says more when it is asked to, so that the page has something to follow.
const SCRIPT: &str = r#"login.username = 'admin'
startup.script = '''
printf '\033[31m<img src=x onerror=alert(1)>\033[0m\n'
until [ -e /tmp/more ]; do sleep 1; done
echo 'and now more'
'''"#;

#[test]
fn an_agent_serves_the_page_to_anyone_under_a_strict_policy() {
    let cluster = Cluster::of(&["ash"], "");
    let get = |path: &str| {
        let mut curl = cluster.curl_command(&format!("{}{path}", cluster["ash"].url()));
        String::from_utf8(curl.args(["--include", "--path-as-is"]).output().unwrap().stdout)
            .unwrap()
    };
    let page = get("/");
    for part in ["<title>shoal", "default-src 'none'", "frame-ancestors 'none'", "nosniff"] {
        assert_has(&page, part);
    }
    assert!(!page.contains("unsafe-"), "{page}");
    assert_has(get("/page/main.js"), "content-type: text/javascript");
    for path in ["/page/absent.js", "/page/../admin.token", "/page/..%2Fadmin.token"] {
        assert_has(get(path), "no-route");
    }
}

#[test]
fn a_browser_drives_the_page() {
    let mut cluster = Cluster::of(&["ash", "birch"], HOST);
    cluster.add("cedar", &qemu(""));
    cluster.at("ash").apply(&guest("talker", "ssh=yes", SCRIPT));
    let lender = Cluster::of(&["far"], SIM);
    let ticket = lender.at("far").ok("offer create spare --quota cpu=6,memory=24GiB");
    cluster["birch"].locally().ok(&format!("offer import --manual {ticket}"));

    let agents = ["ash", "birch", "cedar"].map(|name| {
        (name.to_owned(), json!({ "url": cluster[name].url(), "pid": cluster[name].pid() }))
    });
    let setting = json!({
        "binary": env!("CARGO_BIN_EXE_shoal"),
        "ca": cluster.ca(),
        "token": cluster.token(),
        "agents": Map::from_iter(agents),
    });
    let mut node = Command::new("../../scripts/node-tool");
    node.args(["node", "--test-reporter=spec", "../../tests/page/main.js"]);
    let [report, _] = outputs(node.env("SHOAL_TEST_CLUSTER", setting.to_string()));
    println!("{report}");
}
