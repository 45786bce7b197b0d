//! What an agent does when it meets a later release's database or protocol.

use std::fs;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use serde_json::json;
use shoal_model::Digest;
use shoal_runtime::tls_crypto;

use crate::harness::{Cluster, SIM, assert_has, eventually, text};

const LATER_PROTOCOL: &[u8] = b"shoal/2";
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
    logged("it speaks protocol 2, and this member's release speaks 1");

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
        cluster["ash"].log().contains("so it has a later release; upgrade this host").then_some(())
    });

    let member = json!({ "name": "oak", "key": Digest::of("oak"), "address": null, "remotes": [] });
    let application = json!({ "secret": "", "receipt": "", "member": member, "protocols": [2] });
    let reply = cluster.http_with("ash", "POST join", &[], application);
    assert_eq!(reply.status, 409);
    assert_has(text(&reply.body["detail"]), "oak speaks protocol 2");
    assert_eq!(cluster.at("ash").json("cluster status")["status"]["members"], 2);
}
