//! Pools, tasks and images in manifests.
#![expect(clippy::unwrap_used)]

use std::sync::Arc;

use serde_json::json;
use shoal_model::Uid;
use shoal_model::manifest::Manifest;
use shoal_model::object::Spec;
use shoal_model::part::PoolOrTask;
use shoal_model::pool::PoolSpec;

fn read_fault(text: &str) -> String {
    Manifest::parse("m.toml", text.as_bytes()).unwrap_err()[0].to_string()
}

#[test]
fn each_fault_is_refused_by_name_and_line() {
    let (pool, task) =
        ("[[pool]]\nname = 'p'\ntemplate.cpu = 1\n", "[[task]]\nname = 't'\nhost = 'h'\n");
    let image = "[[image]]\nname = 'i'\nversion = '1'\n";
    for (head, line, expected) in [
        (
            pool,
            "server_group.policy = 'apart'",
            "pool[0].server_group.policy: unknown value `apart`",
        ),
        (pool, "update.strategy = 'all'", "pool[0].update.strategy: unknown value `all`"),
        (
            pool,
            "update.max_unavailable = 0",
            "pool[0].update.max_unavailable: with a `max_surge` of 0",
        ),
        (pool, "replicas = 10001", "pool[0].replicas: may be 10000 at most"),
        (pool, "replicas = -1", "pool[0].replicas: "),
        (pool, "template.name = 'x'", "pool[0].template.name: members are named after"),
        (
            pool,
            "template.memroy = 1",
            "pool[0].template.memroy: unknown key; did you mean `memory`?",
        ),
        (pool, "template._derived = {}", "pool[0].template._derived: unknown key"),
        (task, "vm = [{ name = 'a' }, { name = 'a' }]", "task[0].vm[1].name: an earlier member"),
        (
            task,
            "pool = [{ name = 'a', template = {} }]\nvm = [{ name = 'a' }]",
            "task[0].pool[0].name: an earlier member",
        ),
        (
            task,
            "vm = [{ name = 'a-1' }]\npool = [{ name = 'a', template = {} }]",
            "task[0].vm[0].name: the pool a names",
        ),
        (task, "vm = [{ name = 'a', host = 'other' }]", "task[0].vm[0].host: a member runs on"),
        (task, "vm = [{ name = 'a', ttl = '1h' }]", "task[0].vm[0].ttl: the task would make"),
        (
            task,
            "pool = [{ name = 'a', template.on_host_lost = 'replace' }]",
            "task[0].pool[0].template.on_host_lost: ",
        ),
        (image, "refs = {}", "image[0].refs: give 1 to 64"),
        (image, "refs.tart = ' '", "image[0].refs.tart: give a reference"),
        (image, "refs.cloud = { di = 'x' }", "image[0].refs.cloud.di: unknown key"),
        (image, "refs.cloud = 7", "image[0].refs.cloud: expected a reference"),
    ] {
        let fault = read_fault(&format!("{head}{line}\n"));
        assert!(fault.starts_with(&format!("m.toml:4: {expected}")), "{fault}");
    }
}

#[test]
fn what_is_read_reads_the_same_again_with_its_scripts_in_it() {
    let text = "[[task]]\nname = 't'\nhost = 'h'\nvm = [{ name = 'a', startup.script_file = 'a' }]\n\
                pool = [{ name = 'b', replicas = '2', template.startup.script_file = 'b' }]\n\
                [[pool]]\nname = 't'\ntemplate = { cpu = 1 }\nserver_group.policy = 'Affinity'\n\
                [[image]]\nname = 't'\nversion = '1'\nrefs = { tart = 'x', cloud = { id = 'y' } }";
    let first =
        Manifest::parse_with("m.toml", text.as_bytes(), |file| Ok(format!("echo {file}").into()));
    for entry in first.unwrap().entries() {
        let again =
            Manifest::parse("m.json", json!({ entry.kind: [entry.value] }).to_string().as_bytes());
        assert_eq!(again.unwrap().entries()[0].value, entry.value);
        let (pool, value) = (&entry.value["pool"][0]["template"], &entry.value);
        match entry.kind {
            "task" => assert_eq!(
                json!([pool["startup"]["script"], pool["on_host_lost"]]),
                json!(["echo b", "wait"])
            ),
            "pool" => assert_eq!(value["template"]["on_host_lost"], "replace"),
            _ => assert_eq!(&*entry.name, "t:1"),
        }
    }
}

/// If these changed, an upgrade would replace every member of every pool, and its server group.
#[test]
fn a_template_s_revision_and_its_group_s_name_never_change() {
    let template = json!({
        "image": "base:1", "cpu": 2, "memory": "4GiB", "disk": "40GiB", "resources": { "gpu": 1 },
        "requires": { "rack": "a" }, "login": { "password": "p" }, "user_data": "u",
        "host_dirs": [{ "name": "d", "path": "/d" }], "startup": { "script": "s", "env": { "A": "b" } },
        "options": { "tart": { "headless": true } },
    });
    let pool =
        json!({ "name": "ci", "server_group": { "policy": "affinity" }, "template": template });
    let blueprint = PoolOrTask::from(Arc::new(PoolSpec::from_value(pool).unwrap()));
    let part = blueprint.parts(Uid { origin: 1, counter: 2 }, [1, 1], &[]).remove(0);
    assert_eq!(
        (part.owner.revision, &*part.spec.derived.group.unwrap().name),
        (9_491_249_162_964_239_592, "ci-eb846bee0dc9172f")
    );
}
