//! Programs, HTTP, sockets and secrets, against the stand-in for the agent.

use std::time::Duration;

use shoal_sdk::agent::secrets::{self, Secret};
use shoal_sdk::agent::{Command, Connection, Download, Fault, Job, files, http};
use shoal_sdk::provider::Error;
use shoal_sdk::testing::{Agent, json, output, response};

const URL: &str = "https://api.example/vms";

#[test]
fn whatever_is_not_scripted_is_denied() {
    let agent = Agent::new();
    agent.program(["tart", "list"], "");
    agent.http("GET", URL, 200, "");
    for (outcome, method) in [
        (Command::new("tart").arg("delete").text().map(drop), "program"),
        (Command::new("tart").text().map(drop), "program"),
        (Job::new("a").start(&Command::new("tart")), "allow_job"),
        (Job::new("a").download(&Download::new(URL, "0".repeat(64), "a")), "allow_download"),
        (http::Request::delete(URL).send().map(drop), "http"),
        (http::Request::get(format!("{URL}/1")).send().map(drop), "http"),
        (Connection::open("db.example:1").map(drop), "socket"),
        (secrets::text("token").map(drop), "secret"),
        (files::find_image("base").map(drop), "image"),
    ] {
        let advice = format!("call `Agent::{method}`");
        assert!(
            matches!(&outcome, Err(Fault::Denied(why)) if why.ends_with(&advice)),
            "{outcome:?}"
        );
    }
    let preloaded = Command::new("tart").arg("list").env("LD_PRELOAD", "x").output();
    assert!(matches!(preloaded, Err(Fault::Denied(_))));
    assert_eq!((agent.commands(), agent.requests()), (vec![], vec![]));
}

#[test]
fn a_program_that_fails_or_prints_nonsense_is_named() {
    let (agent, list) = (Agent::new(), Command::new("tart").arg("list"));
    agent.program(["tart"], "[1, 2]\n");
    assert_eq!((list.text(), list.json()), (Ok("[1, 2]".into()), Ok([1, 2])));
    let fault = list.json::<Vec<String>>().unwrap_err().to_string();
    assert!(fault.starts_with("tart printed something unexpected: output[0]: "), "{fault}");

    agent.program_with(["tart"], |_| Ok(output(2, "", "locked\n")));
    assert_eq!(
        list.text().map_err(Error::from),
        Err(Error::try_again("tart exited with code 2: locked"))
    );
}

#[test]
fn a_request_carries_what_it_was_given() {
    let agent = Agent::new();
    agent.secret("token", "sesame\n");
    agent.http_with("POST", &format!("{URL}?*"), |request| {
        let mut reply = response(201, request.body.clone());
        reply.headers.push(("Location".into(), "/vms/1".into()));
        Ok(reply)
    });
    let request = http::Request::post(URL).query("a b", "é&").query("n", "1");
    let request = request.bearer(&secrets::text("token").unwrap()).json(&json!([7])).unwrap();
    let reply = request.send().unwrap();
    assert_eq!((reply.header("LOCATION"), reply.json()), (Some("/vms/1"), Ok([7])));

    let sent = agent.requests().remove(0);
    assert_eq!(sent.url, format!("{URL}?a%20b=%C3%A9%26&n=1"));
    let headers = [("authorization", "Bearer sesame"), ("content-type", "application/json")];
    assert_eq!(sent.headers, headers.map(|(name, value)| (name.to_owned(), value.to_owned())));
}

#[test]
fn a_refused_create_becomes_the_error_that_fits() {
    let agent = Agent::new();
    let said = |status| format!("GET {URL} returned {status}: no");
    let credentials = format!("GET {URL} returned 401; check the provider's credentials");
    for (status, expected) in [
        (204, None),
        (302, Some(Error::TryAgain(said(302)))),
        (400, Some(Error::Invalid(said(400)))),
        (401, Some(Error::TryAgain(credentials))),
        (403, Some(Error::TryAgain(said(403)))),
        (404, Some(Error::Failed(said(404)))),
        (429, Some(Error::TryAgain(said(429)))),
        (503, Some(Error::TryAgain(said(503)))),
        (507, Some(Error::NoRoom(said(507)))),
    ] {
        agent.http("GET", "*", status, "no");
        let reply = http::Request::get("https://me:sesame@api.example/vms?key=sesame").send();
        assert_eq!(reply.unwrap().error_for_create().err(), expected);
    }
}

#[test]
fn no_status_costs_a_vm_by_default() {
    let agent = Agent::new();
    for status in (300..600).filter(|status| ![401, 407].contains(status)) {
        agent.http("GET", URL, status, "over quota");
        let error = http::Request::get(URL).send().unwrap().error_for_status().unwrap_err();
        assert_eq!(error, Error::TryAgain(format!("GET {URL} returned {status}: over quota")));
    }
}

#[test]
fn a_quoted_body_is_clipped_and_has_no_credential() {
    let agent = Agent::new();
    agent.http("GET", URL, 403, format!("sesame {}", "é".repeat(500)));
    let reply = http::Request::get(URL).bearer(&Secret::new("sesame")).send().unwrap();
    let expected = format!("GET {URL} returned 403: [hidden] {}", "é".repeat(191));
    assert_eq!(reply.error_for_status().unwrap_err(), Error::TryAgain(expected));
}

#[test]
fn output_and_bodies_have_the_agents_limits() {
    let agent = Agent::new();
    for (extra, is_refused) in [(0, false), (1, true)] {
        let bytes = move |mib: usize| vec![b'x'; (mib << 20) + extra];
        agent.program(["out"], bytes(8));
        agent.program_with(["err"], move |_| Ok(output(0, "", bytes(8))));
        agent.http("GET", URL, 200, bytes(16));
        let outcomes = [
            Command::new("out").output().map(drop),
            Command::new("err").output().map(drop),
            http::Request::get(URL).send().map(drop),
        ];
        let faults = outcomes.map(|it| it.err().map(|fault| matches!(fault, Fault::Io(_))));
        assert_eq!(faults, [is_refused.then_some(true); 3]);
    }
}

#[test]
fn debug_shows_no_secret() {
    let token = Secret::new("sesame");
    let shown = format!(
        "{token:?} {:?} {:?} {:?} {:?}",
        http::Request::put(URL).query("key", "sesame").bearer(&token).body("sesame"),
        Command::new("tart").env("TOKEN", "sesame").stdin("sesame"),
        Download::new(format!("{URL}?sesame"), "", "").header("key", "sesame"),
        response(200, "sesame"),
    );
    assert!(
        shown.contains("TOKEN") && !shown.contains("sesame") && !shown.contains("115"),
        "{shown}"
    );
}

#[test]
fn a_connection_is_read_by_lines_or_bytes_until_it_closes() {
    let agent = Agent::new();
    agent.socket("vms/qmp", |written| match written {
        b"" => Some(b"hello\r\nraw".to_vec()),
        b"quit" => None,
        other => Some(other.to_vec()),
    });
    let mut stream = Connection::open("vms/qmp").unwrap().timeout(Duration::from_secs(1));
    assert_eq!(stream.read_line(), Ok(Some("hello".into())));
    assert_eq!(stream.read(2), Ok(b"ra".to_vec()));
    assert_eq!(stream.read_line(), Err(Fault::Io("no answer came within 1000 ms".into())));
    stream.write("ide").unwrap();
    stream.write("quit").unwrap();
    assert_eq!((stream.read_line(), stream.read_line()), (Ok(Some("wide".into())), Ok(None)));
    assert!(matches!(Connection::open("vms/other"), Err(Fault::Unreachable(_))));
}
