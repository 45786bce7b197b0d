//! What an agent does when it meets a later release's database, protocol or records.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use serde_json::{Value, json};
use shoal_model::Digest;
use shoal_runtime::tls_crypto;

use crate::harness::{Cluster, PeerLink, SIM, assert_has, eventually, text};

const LATER_PROTOCOL: &[u8] = b"shoal/3";
/// The last byte of `user_version` in SQLite's header.
const FORMAT_AT: usize = 63;

#[test]
fn a_later_database_is_refused_and_left_as_it_is() {
    let mut cluster = Cluster::of(&["ash"], SIM);
    cluster.at("ash").place("vm");
    let started_at = cluster.at("ash").wait("vm", "running")["started_at"].take();
    cluster.kill("ash");
    let path = cluster["ash"].dir.join("shoal.db");
    // Closing it folds the log into the file.
    drop(shoal_cluster::Database::open(&path).unwrap());
    let sound = fs::read(&path).unwrap();
    let mut later = sound.clone();
    later[FORMAT_AT] += 1;
    fs::write(&path, &later).unwrap();

    cluster["ash"].locally().fails("agent", "It is left as it is; install the later release");
    assert_has(cluster["ash"].locally().ok("init"), "already a member");
    assert!(fs::read(&path).unwrap() == later);
    fs::write(&path, sound).unwrap();
    cluster.start("ash");
    assert_eq!(cluster.at("ash").wait("vm", "running")["started_at"], started_at);
}

#[test]
fn a_later_protocol_is_refused_when_it_dials_is_dialled_or_joins() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    let logged = |part| eventually(part, || cluster["ash"].log().contains(part).then_some(()));

    let client = ClientConfig::builder_with_provider(tls_crypto());
    let client = client.with_safe_default_protocol_versions().unwrap();
    let mut client = client.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    client.alpn_protocols = vec![LATER_PROTOCOL.into()];
    let mut tls = ClientConnection::new(Arc::new(client), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(("127.0.0.1", cluster["ash"].port.number)).unwrap();
    assert_has(tls.complete_io(&mut socket).unwrap_err().to_string(), "NoApplicationProtocol");
    logged("it speaks protocol 3, and this member's release speaks 2");

    let own = rcgen::generate_simple_self_signed(Vec::new()).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let server = ServerConfig::builder_with_provider(tls_crypto());
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut server = server.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    server.alpn_protocols = vec![LATER_PROTOCOL.into()];
    let (server, listener) = (Arc::new(server), cluster["birch"].port.occupy());
    listener.set_nonblocking(true).unwrap();
    eventually("ash says why birch is out of sight", || {
        while let Ok((mut socket, _)) = listener.accept() {
            socket.set_nonblocking(false).unwrap();
            ServerConnection::new(server.clone()).unwrap().complete_io(&mut socket).unwrap_err();
        }
        cluster["ash"].log().contains("so it has another release; upgrade the older").then_some(())
    });

    let member = json!({ "name": "oak", "key": Digest::of("oak"), "address": null, "remotes": [] });
    let application = json!({ "secret": "", "receipt": "", "member": member, "protocols": [3] });
    let reply = cluster.http_with("ash", "POST join", &[], application);
    assert_eq!(reply.status, 409);
    assert_has(text(&reply.body["detail"]), "oak speaks protocol 3");
    assert_eq!(cluster.at("ash").json("cluster status")["status"]["members"], 2);
}

/// Has `ash` hear from `birch` of a later release's edit to one of its records.
fn edit(cluster: &Cluster, kind: &str, name: &str, change: impl FnOnce(&mut Value)) {
    let mut link = PeerLink::open(&cluster["ash"], &cluster["birch"]);
    let lookup = json!({ "lookup": { "kind": kind, "name": name, "uids": [] } }).to_string();
    let records = link.call(lookup).unwrap()["records"].take();
    let mut record =
        records.as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap().clone();
    let generation = record["rank"][0].as_u64().unwrap() + 1;
    (record["rank"][0], record["body"]["generation"]) = (generation.into(), generation.into());
    change(&mut record["body"]);
    let push = json!({ "push": { "records": [record], "events": [] } }).to_string();
    assert_eq!(link.call(push).unwrap(), "done");
}

#[test]
fn what_a_later_release_wrote_is_left_alone_and_is_not_called_absent() {
    let (lender, mut cluster) = (Cluster::of(&["oak"], SIM), Cluster::of(&["ash", "birch"], SIM));
    let ticket = lender.at("oak").ok("offer create spare --share 50");
    cluster["ash"].locally().ok(&format!("offer import {ticket}"));
    cluster.kill("birch");
    let (ash, pools) =
        (cluster.at("ash"), "pool = [{ name = 'kept', replicas = 0, template = {} }]");
    ash.apply(pools);
    ash.apply(
        "vm = [{ name = 'off', host = 'ash', power = 'stopped' }, { name = 'lent', host = 'spare' }]
         pool = [{ name = 'web', replicas = 1, template.host = 'ash' }]",
    );
    ash.ok("wait pool web --for ready --timeout 2m");
    ash.wait("off", "stopped");
    let started_at = ash.wait("lent", "running")["started_at"].take();
    let machines = |cluster: &Cluster| {
        let files = [cluster["ash"].simulated(), lender["oak"].simulated()].concat();
        BTreeSet::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()))
    };
    let before = machines(&cluster);

    edit(&cluster, "vm", "off", |body| body["spec"]["restart"] = "sometimes".into());
    edit(&cluster, "pool", "web", |body| body["spec"]["novelty"] = 1.into());
    edit(&cluster, "offer", "spare", |body| body["spec"]["novelty"] = 1.into());
    edit(&cluster, "pool", "kept", |body| body["novelty"] = "a new key".into());
    for _ in 0..2 {
        for line in ["get pool web", "delete pool web", "scale web 0", "get offer spare"] {
            ash.fails(line, "a later release wrote the");
        }
        assert_has(ash.apply(pools), "unchanged");
        assert_has(ash.ok("backup -"), "a new key");
        let late = ash.create("late --host spare");
        assert_has(text(&late["message"]), "a later release wrote the offer spare");
        ash.remove("late");
        assert_eq!(ash.wait("lent", "running")["started_at"], started_at);
        assert_eq!(machines(&cluster), before);
        cluster.restart("ash");
    }
}

#[test]
fn a_vm_with_a_later_releases_key_is_not_called_absent() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    let ash = cluster.at("ash");
    ash.place("vm --host ash");
    ash.wait("vm", "running");
    edit(&cluster, "vm", "vm", |body| body["spec"]["novelty"] = 1.into());
    for line in ["get vm vm", "delete vm vm", "stop vm"] {
        ash.fails(line, "a later release wrote the VM vm");
    }
    assert_eq!(cluster["ash"].simulated().len(), 1);
}

#[test]
fn a_vm_is_reconciled_again_once_its_record_can_be_read() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    let ash = cluster.at("ash");
    ash.place("vm --host ash");
    ash.wait("vm", "running");
    edit(&cluster, "vm", "vm", |body| body["spec"]["restart"] = "sometimes".into());
    ash.fails("get vm vm", "a later release wrote");
    edit(&cluster, "vm", "vm", |body| body["spec"]["restart"] = "always".into());
    ash.ok("wait vm vm --for running");
    ash.add_shortest_ttl("[[vm]]\nname = 'vm'\nhost = 'ash'");
    ash.ok("wait vm vm --for deleted --timeout 2m");
}
