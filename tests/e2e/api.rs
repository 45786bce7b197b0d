//! The HTTP API, through curl.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{Cluster, SIM, assert_has, eventually, sim_with_cpus, text};

#[test]
fn curl_trusts_an_agent_at_its_listen_and_advertised_addresses() {
    let cluster = Cluster::of(&["ash"], &format!("advertise = 'ash.shoal.test'\n{SIM}"));
    let port = cluster["ash"].port.number;
    let reaches = |host: &str, path: &str| {
        let mut curl = cluster.curl_command(&format!("https://{host}:{port}/{path}"));
        curl.args(["--connect-to", &format!("::127.0.0.1:{port}")]).output().unwrap().stdout
            == b"ok\n"
    };
    assert!(
        reaches("127.0.0.1", "healthz")
            && reaches("ash.shoal.test", "readyz")
            && reaches("localhost", "healthz")
    );
    assert!(!reaches("other.shoal.test", "healthz"));

    let info = cluster.http("ash", "GET info", "").body;
    assert_eq!(info["version"], env!("CARGO_PKG_VERSION"));
    assert!(
        info["commit"].is_string()
            && info["capabilities"].is_array()
            && text(&info["cluster_id"]).len() == 16
    );
}

#[test]
fn a_vm_is_its_entry_plus_what_the_cluster_adds() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let entry = json!({ "name": "a:b.c_d", "memory": 512, "labels": { "note": "<b>\"é\"\n</b>" } });
    assert_eq!(cluster.http("ash", "POST vms?dry_run=true", &entry).status, 200);
    assert_eq!(cluster.http("birch", "GET vms/a:b.c_d", "").status, 404);

    let created = cluster.http("ash", "POST vms?wait=placed", &entry);
    assert_has(&created.head, "shoal-copies: 2");
    assert_eq!(
        (created.status, &created.body["memory"], &created.body["labels"]),
        (201, &json!("512MiB"), &entry["labels"])
    );
    let status = cluster.at("birch").wait("a:b.c_d", "ready");
    let fields = "phase reason message host provider policy assigned_cpu assigned_memory_mib image_fqn ip exit_code \
                  restart_count scheduled_at started_at restarted_at conditions pool task";
    fields.split(' ').for_each(|field| assert!(status.get(field).is_some(), "{field}"));
    assert_eq!(
        json!([status["provider"], status["policy"], status["simulated"]]),
        json!(["sim", "spread", true])
    );

    let again = cluster.http("birch", "PUT vms/a:b.c_d", &created.body);
    assert_eq!((again.status, &again.body["generation"]), (200, &json!(1)));
    assert_has(&again.head, "shoal-outcome: unchanged");
    let policy = cluster.http("ash", "GET policy", "").body;
    assert_eq!(cluster.http("ash", "PUT policy", policy).body["name"], "spread");
}

#[test]
fn bad_requests_get_problem_documents_and_change_nothing() {
    let cluster = Cluster::of(&["ash"], SIM);
    cluster.at("ash").place("taken");
    let (deep, huge) = ("[".repeat(100_000), format!("{{\"name\": \"{}\"}}", "a".repeat(1 << 20)));
    let nested = format!(
        r#"{{"name": "a", "options": {{"x": {{"y": {}{}}}}}}}"#,
        "[".repeat(123),
        "]".repeat(123)
    );
    for (request, body, status, detail) in [
        ("POST vms", "{", 400, "not valid JSON"),
        ("POST vms", &deep, 400, "not valid JSON"),
        ("POST vms", &huge, 413, "1024KiB at most"),
        ("POST vms", &nested, 422, "options: may be nested 32 deep at most"),
        ("PATCH cluster", "null", 422, "expected keys and values"),
        ("POST vms", "[]", 422, "expected keys and values"),
        ("POST vms", "", 422, "the key `name` is missing"),
        ("POST vms", r#"{"name": "a", "cpus": 1}"#, 422, "cpus: unknown key; did you mean `cpu`?"),
        ("POST vms", r#"{"name": "a", "cpu": -1}"#, 422, "cpu: \"-1\" is not a whole number"),
        ("POST vms", r#"{"name": "a", "memory": 18446744073709551615}"#, 422, "memory: "),
        ("POST vms", r#"{"name": "a", "labels": {"b": "c\n"}}"#, 422, "labels.b: begins or ends"),
        ("POST vms", r#"{"name": "taken"}"#, 409, "a VM named taken exists"),
        ("POST vms?dryrun=true", r#"{"name": "a"}"#, 400, "dryrun"),
        ("POST vms?wait=forever", r#"{"name": "a"}"#, 400, "placed"),
        ("PUT vms/taken", r#"{"image": "new"}"#, 422, "image: cannot change"),
        ("PUT vms/taken", r#"{"name": "a"}"#, 422, "cannot be renamed"),
        ("GET vms/%2e%2e%2fa", "", 400, "not a valid name"),
        ("GET vms/%ff", "", 400, "UTF-8"),
        ("GET vms?cursor=nonsense", "", 400, "`cursor`"),
        ("GET events?kind=vms", "", 400, "`kind` must be one of vm"),
        ("GET events?limit=0", "", 400, "`limit`"),
        ("DELETE vms/absent", "", 404, "there is no VM named absent"),
        ("GET hosts/absent", "", 404, "there is no host named absent"),
        ("GET nonsense", "", 404, "there is no route"),
        ("PATCH vms", "", 405, "does not take PATCH"),
        ("PUT policy", r#"{"name": "a", "code": "!"}"#, 422, "code: is not base64"),
        ("POST invitations", r#"{"ttl": "soon"}"#, 422, "ttl: \"soon\" is not a duration"),
        ("POST invitations", r#"{"uses": 0}"#, 422, "uses: must be from 1"),
    ] {
        let reply = cluster.http("ash", request, body);
        assert_eq!(
            (reply.status, &reply.body["status"]),
            (status, &json!(status)),
            "{request}: {reply:?}"
        );
        assert_has(&reply.head, "content-type: application/problem+json");
        assert_has(text(&reply.body["detail"]), detail);
    }
    let mut socket = TcpStream::connect(("127.0.0.1", cluster["ash"].port.number)).unwrap();
    socket.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    let mut hint = String::new();
    socket.read_to_string(&mut hint).unwrap();
    assert_has(hint, "use https://");
    assert_eq!(cluster.at("ash").list("vms").len(), 1);
}

#[test]
fn a_refusal_arrives_though_it_is_decided_before_the_body_has() {
    let cluster = Cluster::of(&["ash"], SIM);
    // Large enough to be still on its way when the token is refused.
    let body = " ".repeat(500_000);
    for _ in 0..30 {
        assert_eq!(cluster.http_with("ash", "POST vms", &[], &body).status, 401);
    }
}

#[test]
fn a_cursor_walks_each_list_once_from_agent_to_agent() {
    let cluster = Cluster::of(&["ash", "birch"], &sim_with_cpus(9));
    cluster
        .at("ash")
        .apply(&(0..7).map(|number| format!("[[vm]]\nname = 'vm-{number}'\n")).collect::<String>());
    (0..7).for_each(|number| _ = cluster.at("ash").wait(&format!("vm-{number}"), "running"));
    for (kind, query, count, limit) in
        [("vms", "", 7, 3), ("hosts", "", 2, 1), ("events", "kind=vm&", 21, 6)]
    {
        let page =
            |agent, rest: &str| cluster.http(agent, &format!("GET {kind}?{query}{rest}"), "").body;
        let whole = eventually("both agree", || {
            Some(page("ash", "")).filter(|whole| {
                *whole == page("birch", "") && whole["items"].as_array().unwrap().len() == count
            })
        });
        let (mut items, mut cursor) = (Vec::new(), json!(""));
        for agent in ["ash", "birch"].into_iter().cycle().take(count.div_ceil(limit)) {
            let mut page = page(agent, &format!("limit={limit}&cursor={}", text(&cursor)));
            items.append(page["items"].as_array_mut().unwrap());
            cursor = page["next"].take();
        }
        assert_eq!(json!({ "items": items, "next": cursor }), whole);
    }
}

#[test]
fn events_stream_from_any_agent_and_repeats_raise_a_count() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let mut curl = cluster
        .curl_command(&format!("{}/api/v1/events?watch=true&name=vm", cluster["birch"].url()));
    curl.args(["--no-buffer", "--dump-header", "-", "--oauth2-bearer", &cluster.token()]);
    let mut watcher = curl.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.trim().is_empty()).unwrap();
    let mut next = || {
        let event: Value = serde_json::from_str(&lines.next().unwrap()).unwrap();
        json!([event["reason"], event["count"]])
    };

    cluster.at("ash").place("other");
    cluster.at("ash").place("vm --host ash");
    // Two agents tell these, so they may come in any order.
    let mut first = [next(), next(), next()];
    first.sort_by_key(Value::to_string);
    assert_eq!(json!(first), json!([["created", 1], ["placed", 1], ["running", 1]]));
    for priority in 1..3 {
        cluster.http("ash", "PUT vms/vm", json!({ "host": "ash", "priority": priority }));
        assert_eq!(next(), json!(["updated", priority]));
    }
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
}

#[test]
fn a_route_that_takes_no_body_refuses_a_dry_run_that_is_asked_for_there() {
    let cluster = Cluster::of(&["ash"], SIM);
    cluster.at("ash").place("db");
    for request in ["DELETE vms/db", "POST vms/db/stop", "POST hosts/ash/drain"] {
        let reply = cluster.http("ash", request, json!({ "dry_run": true }));
        assert_eq!(reply.status, 400, "{request}");
        assert_has(text(&reply.body["detail"]), "this route takes no body");
    }
    cluster.at("ash").wait("db", "running");
    assert_eq!(cluster.http("ash", "POST vms/db/stop", "{}").status, 200);
}

#[test]
fn a_printed_member_is_applied_while_it_lives_and_never_comes_back_without_its_pool() {
    let cluster = Cluster::of(&["ash"], SIM);
    let shoal = cluster.at("ash");
    shoal.apply("[[pool]]\nname = 'ci'\ntemplate.cpu = 1");
    shoal.ok("wait pool ci --for ready");
    let printed = shoal.ok("get vm ci-0 -o json");
    assert_has(shoal.apply(&printed), "unchanged");

    shoal.ok("delete pool ci");
    eventually("the member is gone", || {
        (cluster.http("ash", "GET vms/ci-0", "").status == 404).then_some(())
    });
    let file = cluster.write("member.json", &printed);
    shoal.fails(&format!("apply {file}"), "status: this was a member of the pool ci");
    let mut entry: Value = serde_json::from_str(&printed).unwrap();
    for request in ["POST vms", "PUT vms/ci-0"] {
        assert_eq!(cluster.http("ash", request, &entry).status, 422, "{request}");
    }
    entry["status"].take();
    assert_eq!(cluster.http("ash", "PUT vms/ci-0", &entry).status, 201);
}
