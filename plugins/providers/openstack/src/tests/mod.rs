//! What the real lab cannot be made to do, or only slowly. The replies have the forms that it gives.

mod clouds;
mod console;
mod groups;
mod lifecycle;
mod plan;
mod session;
mod supplies;

use std::cell::RefCell;
use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use shoal_sdk::agent::http::Request;
use shoal_sdk::provider::{Error, Goal, Report, Result, State, Vm};
use shoal_sdk::testing::{Agent, response, vm};

use crate::OpenStack;

const KEYSTONE: &str = "https://id.example/v3/auth/tokens";
const NOVA: &str = "https://nova.example/v2.1";
const NEUTRON: &str = "https://neutron.example/v2.0";
const CLOUDS: &str = "clouds: { prod: { auth: {
    auth_url: 'https://id.example/v3', username: ann, password: sesame, project_name: ci } } }";
const GONE: &str = r#"{ "itemNotFound": { "code": 404, "message": "could not be found" } }"#;

/// A scripted cloud. Its servers change only when a test changes them.
struct Cloud {
    agent: Agent,
    provider: OpenStack,
    servers: Rc<RefCell<Vec<Value>>>,
}

fn body(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

fn flavor(name: &str, vcpus: u64, ram: u64, disk: u64) -> Value {
    json!({ "id": format!("id-{name}"), "name": name, "vcpus": vcpus, "ram": ram, "disk": disk, "swap": "" })
}

fn endpoint(region: &str, interface: &str, url: &str) -> Value {
    json!({ "region_id": region, "region": region, "interface": interface, "url": url })
}

fn small(name: &str) -> Vm {
    vm(name).size(1, 512).image("debian").build()
}

/// Adds the server that a create asks for.
fn build(servers: &RefCell<Vec<Value>>, request: &Request) -> Value {
    let (asked, id) = (&body(request)["server"], format!("s{}", servers.borrow().len() + 1));
    servers.borrow_mut().push(json!({
        "id": id, "status": "BUILD", "tags": asked["tags"], "metadata": asked["metadata"],
        "hostId": "", "addresses": {}, "flavor": { "vcpus": 1, "ram": 512, "disk": 1 },
    }));
    json!({ "server": { "id": id, "adminPass": "hunter2" } })
}

#[track_caller]
fn assert_error<T: Debug>(outcome: Result<T>, kind: fn(String) -> Error, part: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error, kind(error.to_string()));
    assert!(error.to_string().contains(part), "{part:?} is not in {error:?}");
}

impl Cloud {
    fn new() -> Self {
        let agent = Agent::new();
        agent.secret("clouds", CLOUDS);
        let provider = agent.load(json!({})).unwrap();
        let cloud = Self { agent, provider, servers: Rc::default() };
        cloud.offer_compute(json!([endpoint("north", "public", NOVA)]));
        cloud.nova("GET", "/", 200, json!({ "version": { "version": "2.104" } }));
        let flavors = [flavor("small", 1, 512, 1), flavor("large", 4, 8192, 40)];
        cloud.nova("GET", "/flavors/detail", 200, json!({ "flavors": flavors }));
        cloud.offer_images(json!([{ "id": "i1", "name": "debian", "status": "active" }]));
        cloud.serve_servers();
        cloud
    }

    fn offer_compute(&self, endpoints: Value) {
        let one = |url| [endpoint("north", "public", url)];
        let token = json!({ "token": {
            "issued_at": "2001-01-01T10:00:00.000000Z", "expires_at": "2001-01-01T11:00:00.000000Z",
            "project": { "id": "p1", "name": "ci" },
            "catalog": [
                { "type": "compute", "endpoints": endpoints },
                { "type": "image", "endpoints": one("https://glance.example") },
                { "type": "network", "endpoints": one("https://neutron.example/") },
            ],
        } });
        let mut logins = 0;
        self.agent.http_with("POST", KEYSTONE, move |_| {
            let mut reply = response(201, token.to_string());
            logins += 1;
            reply.headers.push(("x-subject-token".into(), format!("token-{logins}")));
            Ok(reply)
        });
    }

    fn offer_images(&self, images: Value) {
        let page = json!({ "images": images }).to_string();
        self.agent.http("GET", "https://glance.example/v2/images?*", 200, page);
    }

    fn serve_servers(&self) {
        let servers = self.servers.clone();
        self.agent.http_with("GET", &format!("{NOVA}/servers/*"), move |request| {
            let servers = servers.borrow();
            let id = request.url.rsplit('/').next().unwrap();
            Ok(match servers.iter().find(|server| server["id"] == id) {
                // Like an old Nova, it ignores the filter.
                _ if id.starts_with("detail") => {
                    response(200, json!({ "servers": *servers }).to_string())
                }
                Some(server) => response(200, json!({ "server": server }).to_string()),
                None => response(404, GONE),
            })
        });
        let servers = self.servers.clone();
        self.agent.http_with("DELETE", &format!("{NOVA}/servers/*"), move |request| {
            let id = request.url.rsplit('/').next().unwrap();
            servers.borrow_mut().retain(|server| server["id"] != id);
            Ok(response(204, ""))
        });
        let servers = self.servers.clone();
        self.agent.http_with("POST", &format!("{NOVA}/servers"), move |request| {
            Ok(response(202, build(&servers, request).to_string()))
        });
        self.agent.http("POST", &format!("{NOVA}/servers/*"), 202, "");
    }

    fn nova(&self, method: &str, path: &str, status: u16, body: Value) {
        self.agent.http(method, &format!("{NOVA}{path}"), status, body.to_string());
    }

    fn configure(&mut self, settings: Value) {
        self.provider = self.agent.load(settings).unwrap();
    }

    /// Changes fields of a server.
    fn set(&self, id: &str, fields: Value) {
        let mut servers = self.servers.borrow_mut();
        let server = servers.iter_mut().find(|server| server["id"] == id).unwrap();
        server.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    }

    /// Late enough that no earlier list is used.
    fn step(&self, vm: &mut Vm, goal: Goal) -> Result<Report> {
        self.agent.advance(Duration::from_secs(11));
        self.agent.step(&self.provider, vm, goal)
    }

    #[track_caller]
    fn state(&self, vm: &mut Vm, goal: Goal) -> State {
        self.step(vm, goal).unwrap().state
    }

    fn running(&self, name: &str) -> Vm {
        let mut vm = small(name);
        assert_eq!(self.state(&mut vm, Goal::Running), State::Starting);
        self.servers.borrow_mut().last_mut().unwrap()["status"] = "ACTIVE".into();
        assert_eq!(self.state(&mut vm, Goal::Running), State::Running);
        vm
    }

    /// The requests whose URLs, less the query, end so.
    fn sent(&self, method: &str, end: &str) -> Vec<Request> {
        let mut requests = self.agent.requests();
        requests.retain(|one| {
            one.method == method && one.url.split('?').next().unwrap().ends_with(end)
        });
        requests
    }

    fn ids(&self) -> Vec<Value> {
        self.servers.borrow().iter().map(|server| server["id"].clone()).collect()
    }
}
