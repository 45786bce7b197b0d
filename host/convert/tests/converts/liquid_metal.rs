//! MicroVMs, their pools and their hosts.

use serde_json::json;

use super::*;

const ANY_MACHINE: &str =
    "spec: { vcpu: 1, memoryMb: 1024, kernel: { image: k }, rootVolume: { image: r } }";

#[test]
fn a_microvm_keeps_every_field() {
    let expected = json!({
        "name": "ledger", "host": "slab", "image": "registry.example/ok/root:7",
        "cpu": 4, "memory": "3GiB",
        "labels": { "example.com/tier": "back", "shift": "night" },
        "annotations": { "owner": "accounts" },
        "login": { "username": "clerk", "ssh_keys": ["ssh-ed25519 AAAAclerk desk"] },
        "user_data": "#!/bin/sh\ntouch \"${HOME}/opened\"\n",
        "options": { "flintlock": {
            "kernel": { "image": "registry.example/ok/kernel:6", "filename": "images/linux" },
            "kernel_cmdline": { "loglevel": "3", "quiet": "" },
            "root_volume": { "id": "system" },
            "volumes": [{
                "id": "archive", "image": "registry.example/ok/archive:2",
                "mount_point": "/srv/archive",
            }],
            "interfaces": [
                { "device": "front", "type": "macvtap", "mac": "02:00:00:00:07:0a" },
                {
                    "device": "back", "type": "tap", "mac": "02:00:00:00:07:0b",
                    "address": "127.0.0.1/8",
                },
            ],
        } },
    });
    let conversion = convert(MICROVM);
    assert_eq!(conversion.to_json(), json!({ "vm": [expected] }));
    assert_notes(&conversion, "spec.networkInterfaces[0].type: Firecracker has no macvtap");
    assert_has(&conversion.to_toml(), "\n# settings = { endpoint = \"http://127.0.0.1:7001\" }\n");
}

#[test]
fn a_hypervisor_a_shared_folder_and_a_second_user() {
    let text = edit(MICROVM, "image: registry.example/ok/archive:2", "virtiofsPath: /var/books");
    let text =
        edit(&text, "  userdata", "    - user: auditor\n  provider: cloudhypervisor\n  userdata");
    let conversion = convert(&text);
    let vm = &conversion.to_json()["vm"][0];
    assert_eq!(vm["options"]["flintlock"]["hypervisor"], "cloudhypervisor");
    assert_eq!(vm["host_dirs"], json!([{ "name": "archive", "path": "/var/books" }]));
    assert_notes(
        &conversion,
        "mountPoint: not converted: a host's folder is mounted at /mnt/archive",
    );
    assert_notes(&conversion, "spec.sshPublicKeys[1]: not converted: a VM has one login");
    assert!(!conversion.notes().concat().contains("macvtap"));
}

#[test]
fn kubectls_copy_of_the_object_is_listed_and_not_kept() {
    let copy = "kubectl.kubernetes.io/last-applied-configuration: 'echo ${WORD} hush'";
    let conversion = convert(&edit(MICROVM, "owner: accounts", copy));
    assert!(!conversion.to_toml().contains("hush"));
    assert_notes(&conversion, "with no meaning in shoal: metadata.annotations,");
}

#[test]
fn a_template_makes_a_pool_for_each_that_gives_it_replicas() {
    let template = json!({
        "image": "registry.example/ok/root:7", "cpu": 1, "memory": "1536MiB",
        "login": { "username": "keeper", "ssh_keys": ["ssh-ed25519 AAAAkeeper"] },
        "options": { "flintlock": {
            "kernel": { "image": "registry.example/ok/kernel:6", "filename": "images/linux" },
            "initrd": { "image": "registry.example/ok/initrd:6", "filename": "images/early" },
            "root_volume": { "id": "system", "read_only": true },
            "interfaces": [{ "device": "lan", "type": "tap" }],
        } },
    });
    let mut expected = json!({ "pool": [
        {
            "name": "quay-heads", "replicas": 3, "template": template,
            "update": { "max_surge": 1, "max_unavailable": 0 },
        },
        {
            "name": "quay-hands", "replicas": 10, "template": template,
            "update": { "max_surge": 3, "max_unavailable": 2, "min_ready": "20s" },
        },
    ] });
    expected["pool"][0]["template"]["control_plane"] = true.into();
    expected["pool"][1]["template"]["labels"] = json!({ "role": "hand" });
    assert_eq!(manifest(CLUSTER), expected);
    let by_hand = manifest(&edit(CLUSTER, "type: RollingUpdate", "type: OnDelete"));
    assert_eq!(by_hand["pool"][1]["update"]["strategy"], "on-finish");
}

#[test]
fn half_of_a_pool_is_told_what_it_lacks() {
    let (owners, template) = CLUSTER.rsplit_once("---\n").unwrap();
    assert_fails(template, "plain: not converted: nothing gives its replicas; add the Kubeadm");
    assert_fails(owners, "infrastructureRef.name: no MicrovmMachineTemplate beside it is named");
    let apart = edit(CLUSTER, "-hands\n", "-hands\n  namespace: one\n");
    let apart = edit(&apart, "\n  name: plain\n", "\n  name: plain\n  namespace: other\n");
    assert_fails(&apart, "another -f (in MachineDeployment quay-hands)");
    let empty = attempt(&[CLUSTER], &[("SITE", "quay"), ("HANDS", "")]).unwrap_err();
    assert_has(&empty, "spec.replicas: is empty; give a number");
}

#[test]
fn what_a_live_cluster_made_from_a_pool_is_not_made_twice() {
    let made = format!(
        "kind: MachineSet\nmetadata:\n  name: set\n  \
         ownerReferences: [{{ kind: MachineDeployment, name: quay-hands }}]\n---\n\
         kind: MicrovmMachine\n{ANY_MACHINE}\nmetadata:\n  name: head\n  \
         labels: {{ cluster.x-k8s.io/control-plane: '' }}\n  \
         annotations: {{ cluster.x-k8s.io/cloned-from-name: plain }}\n"
    );
    let conversion = attempt(&[CLUSTER, &made], &SITE).unwrap();
    assert_eq!(conversion.to_json(), manifest(CLUSTER));
    assert_notes(&conversion, "MachineSet set: not converted: the pool of its MachineDeployment");
    assert_notes(&conversion, "MicrovmMachine head: not converted: the pool of its template");

    let cluster = CLUSTER.split("---\n").next().unwrap();
    let alone = attempt(&[cluster, made.split_once("---\n").unwrap().1], &SITE).unwrap().to_json();
    let vm = &alone["vm"][0];
    assert_eq!(json!([vm["control_plane"], vm["login"]["username"]]), json!([true, "keeper"]));
}

#[test]
fn a_static_pool_becomes_remotes_that_name_files_for_its_secrets() {
    let remote = |origin: &str, control_plane_allowed: bool| {
        json!({
            "plugin": "flintlock",
            "settings": { "endpoint": origin }, "allow": { "origins": [origin] },
            "tls": {
                "ca": "secrets/link/ca.crt",
                "cert": "secrets/link/tls.crt",
                "key": "secrets/link/tls.key",
            },
            "proxy": "http://proxy.example:3128", "control_plane_allowed": control_plane_allowed,
        })
    };
    let mut expected = json!({ "remotes": {
        "north": remote("https://north.example:7001", true),
        "192-0-2-8-7001": remote("https://192.0.2.8:7001", false),
    } });
    expected["remotes"]["north"]["secrets"] =
        json!({ "token": { "file": "secrets/tokens/north.example" } });
    let conversion = convert(&edit(CLUSTER, "//proxy", "//ada:hush-hush@proxy"));
    assert_eq!(conversion.remotes_to_json(), expected);
    assert_eq!(toml::from_str::<Value>(&conversion.remotes_to_toml()).unwrap(), expected);
    assert_notes(&conversion, "spec.tlsSecretRef: decode each key of this Secret into a file");
    assert_notes(&conversion, "spec.microvmProxy.endpoint: its user and password are left out");
    assert!(!(conversion.to_toml() + &conversion.notes().concat()).contains("hush-hush"));
}

#[test]
fn remotes_alone_are_printed_as_they_go_in_the_agents_file() {
    let conversion =
        convert(&edit(CLUSTER.split("---\n").next().unwrap(), "name: north", "name: n.1"));
    assert_eq!(conversion.remote_names(), ["n.1", "192-0-2-8-7001"]);
    assert_eq!(toml::from_str::<Value>(&conversion.to_toml()).unwrap(), conversion.to_json());
    assert!(conversion.entries().is_empty());
}

#[test]
fn a_host_is_one_remote_however_many_vms_name_it() {
    let second = edit(MICROVM, "name: ledger", "name: journal");
    assert_eq!(attempt(&[MICROVM, &second], &[]).unwrap().remote_names(), ["slab"]);
    let moved = attempt(&[MICROVM, &edit(&second, ":7001", ":7002")], &[]).unwrap_err();
    assert_has(&moved, "2.yaml:11: spec.host: an earlier host is named slab too");
}

#[test]
fn an_endpoint_is_a_host_and_a_port() {
    let with = |endpoint| attempt(&[MICROVM], &[("DAEMON", endpoint)]);
    assert_has(&with("[::1]:7001").unwrap().remotes_to_toml(), "\"http://[::1]:7001\"");
    for endpoint in ["slab.example", "ada:hush@slab.example:1", "*.example:1", "slab.example:x"] {
        let fault = with(endpoint).unwrap_err();
        assert_has(&fault, "spec.host.endpoint: write it as HOST:PORT");
        assert!(!fault.contains("hush"));
    }
}

fn operators(kind: &str, name: &str, owner: &str, rest: &str) -> String {
    format!(
        "---\napiVersion: v1alpha1\nkind: {kind}\nmetadata: {{ name: {name}, {owner} }}\n{rest}\n"
    )
}

#[test]
fn a_deployment_has_its_replicas_on_each_host_and_its_parts_are_not_made_twice() {
    let machine = ANY_MACHINE.replace("vcpu", "tlsSecretRef: keys, userdata: hello, vcpu");
    let hosts =
        "[{ name: slab, endpoint: '127.0.0.1:7001' }, { name: tile, endpoint: '127.0.0.1:7002' }]";
    let template = format!("template: {{ {machine} }}");
    let owned = |kind, name| format!("ownerReferences: [{{ kind: {kind}, name: {name} }}]");
    let conversion = convert(
        &[
            operators(
                "MicrovmDeployment",
                "web",
                "",
                &format!("spec: {{ replicas: 2, hosts: {hosts}, {template} }}"),
            ),
            operators(
                "MicrovmReplicaSet",
                "set",
                &owned("MicrovmDeployment", "web"),
                &format!("spec: {{ {template} }}"),
            ),
            operators("Microvm", "one", &owned("MicrovmReplicaSet", "set"), ANY_MACHINE),
        ]
        .concat(),
    );
    let made = conversion.to_json();
    let pools = made["pool"].as_array().unwrap().iter();
    let pools = pools.map(|it| {
        json!([it["name"], it["replicas"], it["template"]["host"], it["template"]["user_data"]])
    });
    assert_eq!(
        Value::from_iter(pools),
        json!([["web-slab", 2, "slab", "hello"], ["web-tile", 2, "tile", "hello"]])
    );
    assert_eq!(made["vm"], Value::Null);
    assert_has(&conversion.to_toml(), "endpoint = \"https://127.0.0.1:7002\"");
    assert_notes(&conversion, "the pool of its MicrovmReplicaSet makes such microVMs");
}

#[test]
fn a_replica_set_and_a_template_become_pools_that_replace_no_running_member() {
    let template = format!("template: {{ {ANY_MACHINE} }}");
    let set =
        format!("spec: {{ replicas: 3, host: {{ endpoint: '127.0.0.1:7001' }}, {template} }}");
    let made = manifest(
        &(operators("MicrovmReplicaSet", "set", "", &set)
            + &operators("MicrovmTemplate", "mould", "", &template)),
    );
    let pools = made["pool"].as_array().unwrap().iter();
    let pools = pools.map(|it| {
        json!([it["name"], it["replicas"], it["template"]["host"], it["update"]["strategy"]])
    });
    let expected =
        json!([["set", 3, "127-0-0-1-7001", "on-finish"], ["mould", null, null, "on-finish"]]);
    assert_eq!(Value::from_iter(pools), expected);
    assert_fails(
        &operators("MicrovmDeployment", "web", "", &format!("spec: {{ {template} }}")),
        "spec.hosts: is missing",
    );
}
