//! A full disk, too many clients, and peers that talk nonsense.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::harness::{Cluster, PeerLink, SIM, assert_has, connect, eventually, in_sandbox, sh};

#[test]
fn a_full_disk_refuses_writes_stops_no_vm_and_recovers() {
    in_sandbox("mount -t tmpfs none /mnt", || {
        let mut cluster = Cluster::empty();
        let dir = cluster.path("ash").display().to_string();
        sh(&format!("mkdir '{dir}'; mount -t tmpfs -o size=32m none '{dir}'"));
        cluster.add("ash", SIM);
        cluster.add("birch", SIM);
        let (ash, birch) = (cluster.at("ash"), cluster.at("birch"));
        ash.place("web --host ash");
        let started_at = ash.wait("web", "running")["started_at"].take();
        let reader = ash.clone().env("SHOAL_TOKEN", birch.ok("account create ci --role read"));
        reader.ok("get vms");
        sh(&format!("cat /dev/zero > '{dir}/filler' || true"));

        let mut names = (0..).map(|number| format!("vm-{number}"));
        let (name, refusal) = eventually("the log has filled its last page", || {
            let name = names.next().unwrap();
            let reply = cluster.http("ash", "POST vms", json!({ "name": name, "cpu": 999 }));
            (reply.status != 201).then_some((name, reply))
        });
        assert_eq!(
            (refusal.status, &refusal.body["type"]),
            (507, &json!("urn:shoal:problem:disk-full"))
        );
        birch.fails(&format!("get vm {name}"), "there is no VM");
        ash.fails("run another", "disk is full; free some space");
        assert_eq!(birch.place("elsewhere"), "birch");
        birch.ok("account delete ci");
        reader.fails("get vms", "revoked");
        assert_eq!(ash.wait("web", "running")["started_at"], started_at);

        sh(&format!("rm '{dir}/filler'"));
        assert_eq!(ash.place(&format!("{name} --host ash")), "ash");
        ash.wait("elsewhere", "running");

        cluster.kill("ash");
        sh(&format!("cat /dev/zero > '{dir}/filler' || true"));
        cluster.spawn("ash");
        eventually("it says why it waits", || {
            cluster["ash"].log().contains("the agent waits").then_some(())
        });
        sh(&format!("rm '{dir}/filler'"));
        assert_eq!(ash.wait("web", "running")["started_at"], started_at);
        cluster.kill("ash");
        sh(&format!("umount '{dir}'"));
    });
}

#[test]
fn a_malformed_or_oversized_peer_message_ends_only_that_link() {
    let mut cluster = Cluster::of(&["ash", "birch", "cedar"], SIM);
    cluster.kill("cedar");
    let messages = [
        (17u32 << 20).to_be_bytes().to_vec(),
        vec![0, 0, 0, 2, 1, 1],
        PeerLink::frame(1, b"{ not JSON"),
        PeerLink::frame(4, b"not gossip"),
    ];
    for message in messages {
        let mut link = PeerLink::open(&cluster["ash"], &cluster["cedar"]);
        // What a later release might send does no harm.
        link.send_bytes(&PeerLink::frame(99, b"?")).unwrap();
        assert_has(link.call(r#""later""#).unwrap().to_string(), "does not understand");
        assert!(link.ping() && link.ping());
        link.send_bytes(&message).unwrap();
        eventually("the link ends", || (!link.ping()).then_some(()));
    }
    assert_eq!(cluster.at("ash").place("vm --host birch"), "birch");
    assert!(!cluster["birch"].log().contains("ash is out of sight: its link closed"));
}

#[test]
fn a_full_queue_answers_429() {
    let cluster = Cluster::of(&["ash"], SIM);
    cluster.at("ash").ok("cluster set queue_limit=1");
    cluster.at("ash").create("first --cpu 999");
    let reply = cluster.http("ash", "POST vms", json!({ "name": "second", "cpu": 999 }));
    assert_eq!(reply.status, 429);
    assert_has(&reply.head, "retry-after");
    cluster.at("ash").fails("run second --cpu 999", "raise queue_limit");
    assert_eq!(cluster.at("ash").list("vms").len(), 1);
}

fn request(client: &mut (impl Read + Write), token: &str) -> String {
    let head =
        format!("GET /api/v1/info HTTP/1.1\r\nhost: ash\r\nauthorization: Bearer {token}\r\n\r\n");
    let mut reply = [0; 4096];
    let count = client.write_all(head.as_bytes()).and_then(|()| client.read(&mut reply));
    String::from_utf8_lossy(&reply[..count.unwrap_or(0)]).into_owned()
}

#[test]
fn too_many_requests_or_connections_get_429_and_peers_are_not_crowded_out() {
    shoal_os::process::raise_open_file_limit();
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let head = format!(
        "POST /api/v1/vms HTTP/1.1\r\nhost: ash\r\nauthorization: Bearer {}\r\ncontent-length: 9\r\n\r\n",
        cluster.token()
    );
    let await_busy = |excess: &str, more: &mut dyn FnMut()| {
        let busy = || {
            more();
            Some(cluster.http("ash", "GET vms", "")).filter(|reply| {
                reply.body["detail"].as_str().is_some_and(|text| text.contains(excess))
            })
        };
        assert_eq!(eventually("it is busy", busy).status, 429);
    };
    let mut held = Vec::from_iter((0..512).map(|_| connect(&cluster["ash"], None)));
    held.iter_mut().for_each(|client| client.write_all(head.as_bytes()).unwrap());
    await_busy("requests", &mut || {});
    // On a slow machine the first time out meanwhile, and their seats come free.
    await_busy("connections", &mut || {
        for _ in 0..4096 {
            let mut client = connect(&cluster["ash"], None);
            if request(&mut client, &cluster.token()).contains("too many connections") {
                break;
            }
            held.push(client);
        }
    });
    assert_eq!(cluster.at("birch").place("vm --host ash"), "ash");
    let token = cluster.at("birch").ok("account create ci --role read");
    let reply = request(&mut connect(&cluster["ash"], None), token.trim());
    assert!(reply.starts_with("HTTP/1.1") && !reply.contains("too many connections"), "{reply}");
    drop(held);
    eventually("it serves again", || {
        (cluster.http("ash", "GET vms", "").status == 200).then_some(())
    });
}

#[test]
fn silent_strangers_are_pushed_out_and_keep_out_no_user_or_peer() {
    shoal_os::process::raise_open_file_limit();
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let mut user = connect(&cluster["ash"], None);
    let address = ("127.0.0.1", cluster["ash"].port.number);
    assert_has(request(&mut user, &cluster.token()), "200 OK");
    let mut strangers = Vec::from_iter((0..2200).map(|_| TcpStream::connect(address).unwrap()));
    assert_eq!(cluster.http("ash", "GET vms", "").status, 200);
    assert_eq!(strangers[0].read(&mut [0]).unwrap_or(0), 0);
    assert_has(request(&mut user, &cluster.token()), "200 OK");
    cluster.restart("birch");
    assert_eq!(cluster.at("birch").place("vm --host ash"), "ash");
}

#[test]
fn a_flood_of_failed_logins_is_slowed_and_a_good_token_is_not() {
    let cluster = Cluster::of(&["ash", "birch"], SIM);
    let mut client = connect(&cluster["ash"], None);
    let mut replies = (0..5000).map(|number| request(&mut client, &format!("guess-{number}")));
    assert_has(replies.next().unwrap(), "401 Unauthorized");
    assert_has(replies.find(|reply| !reply.contains(" 401 ")).unwrap(), "too many logins");
    assert_eq!(cluster.at("ash").place("vm --host birch"), "birch");
    let log = cluster["ash"].log();
    assert!(log.matches("logins have failed").count() == 1 && !log.contains("guess-"), "{log}");

    let mut client = connect(&cluster["ash"], None);
    assert!(
        !request(&mut client, &"a".repeat(1 << 20)).contains(" 401 "),
        "a huge head is not read"
    );
}
