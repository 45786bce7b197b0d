//! A policy's settings and view of the fleet, and how a test reads its decision.

use serde::Deserialize;
use shoal_sdk::Value;
use shoal_sdk::policy::{Host, Policy, Request, Verdict};
use shoal_sdk::testing::{decide, host, json, request};

/// Rejects each host with a print of its own settings.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Echo {
    rack: Option<String>,
    zones: Vec<String>,
    limit: u8,
    ports: Vec<u16>,
}

impl Policy for Echo {
    fn check(&self) -> Result<(), String> {
        if self.limit > 100 { Err("`limit` is over 100".into()) } else { Ok(()) }
    }

    fn score(&self, _: &Request, _: &Host) -> Verdict {
        match self.ports.as_slice() {
            [] => Verdict::reject(format!("{:?} {:?}", self.rack, self.zones)),
            ports => Verdict::reject(format!("{ports:?}")),
        }
    }
}

fn echo(settings: Value) -> Result<String, String> {
    let decision = decide::<Echo>(settings, request("vm"), [host("ash")])?;
    Ok(decision.reason("ash").unwrap_or_default().to_owned())
}

#[test]
fn a_setting_is_read_as_its_type_needs() {
    assert_eq!(echo(json!({ "rack": 7, "zones": "a" })).unwrap(), r#"Some("7") ["a"]"#);
    assert_eq!(echo(json!({ "rack": null, "zones": [1, true] })).unwrap(), r#"None ["1", "true"]"#);
}

#[test]
fn text_for_a_list_is_split_at_commas() {
    for (settings, expected) in [
        (json!({ "zones": "a, 1.10 ,,true" }), r#"None ["a", "1.10", "true"]"#),
        (json!({ "zones": "" }), "None []"),
        (json!({ "zones": 7 }), r#"None ["7"]"#),
        (json!({ "zones": ["a,b"], "rack": "[a,b]" }), r#"Some("[a,b]") ["a,b"]"#),
        (json!({ "ports": "80, 443" }), "[80, 443]"),
    ] {
        assert_eq!(echo(settings).unwrap(), expected);
    }
}

#[test]
fn advice_on_a_setting_survives_the_shell() {
    for (settings, end) in [
        (json!({ "rack": 1.10 }), r#"quote it, as in --set 'rack="1.10"'"#),
        (json!({ "zones": [1.10] }), "put it in double quotes"),
        (json!({ "zones": "[a,b]" }), r#"write --set zones=a,b or --set 'zones=["a","b"]'"#),
    ] {
        let error = echo(settings).unwrap_err();
        assert!(error.ends_with(end), "{error}");
    }
}

#[test]
fn a_bad_setting_is_named() {
    for (settings, start) in [
        (json!({ "rak": "a" }), "settings.rak: unknown field `rak`, expected one of `rack`"),
        (json!({ "rack": 1.10 }), "settings.rack: 1.1 is a number, and text is needed"),
        (json!({ "zones": ["a", {}] }), "settings.zones[1]: invalid type: map"),
        (json!({ "limit": "many" }), "settings.limit: invalid type: string \"many\""),
        (json!({ "ports": "80,web" }), "settings.ports[1]: invalid type: string \"web\""),
        (json!({ "limit": 101 }), "settings: `limit` is over 100"),
    ] {
        let error = echo(settings).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

/// Scores a host by its label `score`.
#[derive(Deserialize)]
struct Told;

impl Policy for Told {
    fn score(&self, _: &Request, host: &Host) -> Verdict {
        shoal_sdk::info!("saw {}", host.name());
        Verdict::Score(host.label("score").map_or(0.0, |score| score.parse().unwrap_or(f64::NAN)))
    }

    fn rank(&self, vm: &Request, hosts: &[Host]) -> Result<Vec<Verdict>, String> {
        let count = hosts.len() - usize::from(vm.name == "short");
        Ok(hosts[..count].iter().map(|host| self.score(vm, host)).collect())
    }
}

#[test]
fn a_tie_has_no_best_host() {
    let hosts = [host("ash").label("score", "-0"), host("birch")];
    let decision = decide::<Told>(json!({}), request("vm"), hosts).unwrap();
    assert_eq!((decision.best(), decision.order()), (None, vec!["ash", "birch"]));
    assert_eq!(decision.log(), ["saw ash", "saw birch"]);
}

#[test]
fn what_the_agent_would_refuse_is_an_error() {
    let error = |settings, name, score| {
        decide::<Told>(settings, request(name), [host("ash").label("score", score)]).unwrap_err()
    };
    assert_eq!(error(json!({}), "vm", "inf"), "returned the score inf, which is not finite");
    assert_eq!(error(json!({}), "short", "1"), "returned 0 verdicts for 1 hosts");
    assert!(error(json!({ "x": 1 }), "vm", "1").contains("unknown field `x`"));
}

#[test]
fn a_host_without_room_is_not_offered() {
    let hosts = [
        host("cpu").resource("gpu", 1, 0).used(15, 0),
        host("memory").resource("gpu", 1, 0).capacity(16, 1024),
        host("disk").resource("gpu", 1, 0).disk(100, 1),
        host("gpu").resource("gpu", 1, 1),
        host("fits").resource("gpu", 1, 0).used(14, 0),
    ];
    let vm = request("vm").size(2, 2048).disk(100).resource("gpu", 1);
    assert_eq!(decide::<Told>(json!({}), vm, hosts).unwrap().order(), ["fits"]);
}

#[test]
fn a_policy_reads_the_spec() {
    #[derive(Deserialize)]
    struct Spec {
        memory: String,
    }

    #[derive(Deserialize)]
    struct Reader;

    impl Policy for Reader {
        fn score(&self, vm: &Request, host: &Host) -> Verdict {
            assert_eq!((vm.annotation("owner"), vm.annotation("other")), (Some("ci"), None));
            assert_eq!((vm.priority, vm.image.as_deref()), (-3, None));
            assert!(vm.field("on_host_lost") == "replace" && vm.field("host").is_null());
            assert_eq!(vm.spec().map(|Spec { memory }| memory).as_deref(), Ok("2GiB"));
            Verdict::Score(host.load_after())
        }
    }

    let vm = request("vm").size(8, 2048).priority(-3).annotation("owner", "ci");
    let decision = decide::<Reader>(json!({}), vm.field("on_host_lost", "replace"), [host("ash")]);
    assert_eq!(decision.unwrap().score("ash"), Some(0.5));
}
