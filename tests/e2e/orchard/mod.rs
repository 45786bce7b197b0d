//! Orchard's client API, called as its Go client calls it.

mod accounts;
mod guests;
mod vms;
mod workers;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Cluster, Reply, assert_has, eventually, text};

#[derive(Clone)]
struct Client<'a> {
    cluster: &'a Cluster,
    agent: &'a str,
    authorization: String,
}

impl<'a> Client<'a> {
    fn admin(cluster: &'a Cluster, agent: &'a str) -> Self {
        Self { cluster, agent, authorization: String::new() }.of("admin", &cluster.token())
    }

    fn of(&self, account: &str, token: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{account}:{token}"));
        Self { authorization: format!("Basic {pair}"), ..self.clone() }
    }

    /// `request` is a method and a path under `/v1/`. No content type is sent.
    fn call(&self, request: &str, body: &Value) -> Reply {
        let headers = [&*format!("authorization: {}", self.authorization), "content-type:"];
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.cluster.http_with(self.agent, &request.replacen(' ', " ../../v1/", 1), &headers, body)
    }

    #[track_caller]
    fn ok(&self, request: &str, body: &Value) -> Value {
        let reply = self.call(request, body);
        assert_eq!(reply.status, 200, "{request}: {reply:?}");
        reply.body
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), &Value::Null)
    }

    #[track_caller]
    fn refused(&self, request: &str, body: &Value, status: u16, cause: &str) {
        let reply = self.call(request, body);
        assert_eq!(reply.status, status, "{request} {body}: {reply:?}");
        assert_eq!(reply.body.as_object().unwrap().len(), 1, "{reply:?}");
        assert_has(text(&reply.body["message"]), cause);
    }

    /// With what `orchard create vm` sends by default, and then `keys`.
    #[track_caller]
    fn create(&self, name: &str, keys: Value) -> Value {
        self.ok("POST vms", &stock(name, keys))
    }

    #[track_caller]
    fn wait(&self, name: &str, status: &str) -> Value {
        let look = || Some(self.get(&format!("vms/{name}"))).filter(|vm| vm["status"] == status);
        eventually(&format!("{name} is {status}"), look)
    }
}

fn stock(name: &str, keys: Value) -> Value {
    let mut vm = json!({
        "name": name, "image": "registry.example/macos:15", "cpu": 4, "memory": 8192,
        "headless": true, "username": "admin", "password": "admin",
        "os": "darwin", "arch": "arm64", "runtime": "tart",
        "imagePullPolicy": "IfNotPresent", "restart_policy": "Never",
        "createdAt": "0001-01-01T00:00:00Z", "generation": 0, "observedGeneration": 0,
    });
    vm.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    vm
}

fn names(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|one| text(&one["name"])).collect()
}
