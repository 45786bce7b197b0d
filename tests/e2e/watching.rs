//! Metrics, logs, `get --watch` and the OpenAPI document.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Cluster, Lines, SIM, assert_has, eventually, has, outputs, text};

#[test]
fn metrics_follow_the_cluster_and_pass_promtool_with_the_example_alerts() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let ash = cluster.at("ash");
    ash.ok("account create ci --role read --ttl 1h");
    ash.apply("[[pool]]\nname = 'ci:mac'\nreplicas = 2\ntemplate.host = 'ash'");
    ash.create("huge --cpu 999");
    ash.ok("host cordon birch");
    cluster.http("ash", "GET vms/absent", "");
    cluster.http("ash", "GET made-up", "");
    cluster.kill("birch");
    let wanted = [
        r#"shoal_host_up{host="birch"} 0"#,
        r#"shoal_host_cordoned{host="birch"} 1"#,
        r#"shoal_host_used{host="ash",resource="cpu"} 8"#,
        r#"shoal_host_capacity{host="ash",resource="memory"} 137438953472"#,
        r#"shoal_vms{phase="running"} 2"#,
        r#"shoal_vms{phase="pending"} 1"#,
        r#"shoal_pool_ready{pool="ci:mac"} 2"#,
        r#"shoal_api_requests_total{code="404",route="GET /api/v1/vms/{name}"} 1"#,
        r#"shoal_api_requests_total{code="404",route="other"} 1"#,
        r#"shoal_events_total{reason="cordoned",type="normal"} 1"#,
        "shoal_members_in_sight 1",
    ];
    let metrics = eventually("the metrics have it all", || {
        let metrics = text(&cluster.http("ash", "GET ../../metrics", "").body);
        wanted.iter().all(|line| metrics.lines().any(|one| one == *line)).then_some(metrics)
    });

    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let alerts = std::fs::read_to_string(examples.join("alerts.yml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("shoal_")) {
        assert_has(&metrics, &format!("# TYPE {metric} "));
    }
    if has("promtool") {
        let scrape = std::fs::File::open(cluster.write("scrape", metrics)).unwrap();
        outputs(Command::new("promtool").args(["check", "metrics"]).stdin(scrape));
        let promtool =
            |args: &[&str]| outputs(Command::new("promtool").args(args).current_dir(&examples));
        promtool(&["check", "config", "--syntax-only", "prometheus.yml"]);
        assert_has(promtool(&["test", "rules", "../tests/alerts.yml"]).concat(), "SUCCESS");
    }
}

#[test]
fn json_logs_are_one_object_a_line_to_the_last() {
    let mut cluster = Cluster::empty();
    cluster.prepare("ash", SIM);
    cluster.agent_mut("ash").launcher = ["env", "SHOAL_LOG_FORMAT=json"].map(String::from).into();
    cluster.enrol("ash");
    cluster.at("ash").place("web");
    let second = cluster["ash"].locally().run("agent --log-format json");
    assert_eq!(second.code, Some(1));
    let log = cluster["ash"].log() + &second.stderr;
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let is_whole =
        |line: &Value| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string());
    assert!(lines.len() > 1 && lines.iter().all(is_whole), "{log}");
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}

#[test]
fn a_watch_prints_changes_and_outlasts_its_agent() {
    let mut cluster = Cluster::of(&["ash", "birch", "cedar"], SIM);
    let (both, cedar) =
        (["ash", "birch"].map(|it| cluster[it].url()).join(","), cluster.at("cedar"));
    cedar.place("first --host cedar");
    let watch = |line| Lines::of(cluster.through(&both).command(line).stderr(Stdio::null()));
    let [mut table, mut objects, mut events] =
        ["get vms --watch", "get vms -w -o json", "get events --watch -o json"].map(watch);
    assert_has(table.until("NAME"), "PHASE");
    let first: Value = serde_json::from_str(&objects.until("first")).unwrap();
    assert_eq!(json!([first["type"], first["object"]["name"]]), json!(["added", "first"]));
    table.until("first");
    events.until(r#""reason":"running""#);

    cluster.kill("ash");
    cedar.place("second --host cedar");
    table.until("second");
    objects.until("second");
    cedar.remove("second");
    table.until("second is gone");
    assert_has(objects.until(r#""type":"deleted""#), "second");
    assert_has(events.until(r#""reason":"deleted""#), "second");
    let once = std::collections::HashSet::<&String>::from_iter(&events.seen);
    assert_eq!(once.len(), events.seen.len(), "{:#?}", events.seen);
    cedar.fails("get vm absent --watch", "there is no VM");
}

/// The script has the standard's own validators judge the document, and replies against it.
#[test]
fn the_openapi_document_is_valid_and_describes_real_replies() {
    let cluster = Cluster::of(&["ash"], SIM);
    let ash = cluster.at("ash");
    ash.ok("policy shadow binpack");
    ash.apply(
        "image = [{ name = 'base', version = '1', refs.sim = 'pretend' }]\n\
         vm = [{ name = 'one', image = 'base:1', ttl = '1h', login.password = 'p', startup.script = 'true' }, \
               { name = 'huge', cpu = 999 }]\n\
         pool = [{ name = 'one', replicas = 1, server_group.policy = 'affinity', template.image = 'base:1' }]\n\
         task = [{ name = 'one', host = 'ash', vm = [{ name = 'till' }], pool = [{ name = 'lane', replicas = 1, template.cpu = 1 }] }]\n\
         offer = [{ name = 'one', share = 10, prices.cpu = 0.5 }]",
    );
    ash.ok("wait task one --for available --timeout 2m");
    let document = cluster.http("ash", "GET openapi.json", "").body;
    let mut replies = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let is_json =
            operations["get"]["responses"]["200"]["content"]["application/json"].is_object();
        for name in ["one", "huge", "ash", "admin", "base:1"].iter().filter(|_| is_json) {
            let request =
                format!("GET ../..{}", path.replace("{name}", name).replace(['{', '}'], ""));
            let reply = cluster.http("ash", &request, "");
            replies.push(json!({ "path": path, "status": reply.status, "body": reply.body }));
        }
    }
    let all =
        cluster.write("all.json", json!({ "document": document, "replies": replies }).to_string());
    let mut python = Command::new("../../scripts/python-tool");
    let [said, _] = outputs(python.args(["python", "-B", "../../tests/openapi.py", &all]));
    assert_has(said, &format!("{} replies agree", replies.len()));
}
