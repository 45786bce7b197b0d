//! A past release's messages on a real link: as they were, and damaged.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use shoal_kit::frozen::{peer_messages, releases};
use shoal_kit::fuzz::{Rng, each_seed, mangle, mangle_json, pick};

use super::{records_of, revive};
use crate::harness::{Cluster, PeerLink, in_sandbox, text};

fn gossip(release: &Path) -> Vec<Vec<u8>> {
    let lines = fs::read_to_string(release.join("gossip.hex")).unwrap();
    lines.lines().map(|line| hex::decode(line).unwrap()).collect()
}

#[test]
fn its_calls_and_its_gossip_are_understood() {
    for release in releases() {
        let cluster = revive(&release);
        let mut link = PeerLink::open(&cluster["ash"], &cluster["birch"]);
        for message in gossip(&release) {
            link.send_bytes(&PeerLink::frame(PeerLink::GOSSIP, &message)).unwrap();
            assert!(link.ping());
        }
        for call in peer_messages(&release, "call") {
            let answer = link.call(call.to_string()).unwrap().to_string();
            assert!(!answer.contains("does not understand"), "{call}");
        }
    }
}

const WORDS: [&[u8]; 6] = [&[0xff; 4], &[0; 4], &[0xff, 0x7f], &[1], b"{", b"\""];

/// It outranks the sound one. It does not pass for `ash`'s own, which would make that stop.
fn damaged_record(rng: &mut Rng, records: &[Value]) -> Value {
    let mut record = pick(rng, records).clone();
    let is_its_advert = record["body"]["hosts"][0]["name"] == "ash";
    record["rank"] = json!([if is_its_advert { 0 } else { rng.u32(..) }, 1, 0]);
    if record["kind"] == "claim" {
        record["part"] = "another".into();
    }
    mangle_json(rng, &mut record["body"]);
    record
}

/// Members are trusted, so a damaged record may do anything that a member may, even have the agent
/// stop and say why. It must not crash the agent, or hang it.
#[test]
fn fuzzed_frames_neither_crash_nor_hang_an_agent() {
    // The agent dials the addresses in damaged adverts.
    in_sandbox("true", fuzz_frames);
}

fn fuzz_frames() {
    /// Before the ledger is so damaged that little gets far.
    const SEEDS_FOR_EACH_AGENT: u32 = 2000;
    let release = &releases()[0];
    let records = records_of(&fs::read(release.join("cluster.backup")).unwrap());
    let (calls, gossip) = (peer_messages(release, "call"), gossip(release));
    let frame = |rng: &mut Rng| {
        let mut call = pick(rng, &calls).clone();
        match rng.u8(..4) {
            0 => {
                let mut message = pick(rng, &gossip).clone();
                mangle(rng, &mut message, &WORDS);
                return PeerLink::frame(PeerLink::GOSSIP, &message);
            }
            1 => {
                call =
                    json!({ "push": { "records": [damaged_record(rng, &records)], "events": [] } })
            }
            _ => mangle_json(rng, &mut call),
        }
        PeerLink::frame(PeerLink::CALL, call.to_string().as_bytes())
    };
    let check_log = |cluster: &Cluster| {
        let log = cluster["ash"].log();
        // chitchat's decoder panics on a false length, and that is caught.
        let is_crash = |line: &&str| line.contains("panicked") && !line.contains("chitchat");
        assert_eq!(log.lines().find(is_crash), None);
    };
    let (mut cluster, mut count) = (revive(release), 0);
    each_seed(300, |rng| {
        count += 1;
        let link = PeerLink::try_open(&cluster["ash"], &cluster["birch"]);
        if link.is_err() {
            cluster.await_exit("ash");
        }
        let Some(mut link) = link.ok().filter(|_| count % SEEDS_FOR_EACH_AGENT > 0) else {
            check_log(&cluster);
            return cluster = revive(release);
        };
        let mut bytes = [(); 4].map(|()| frame(rng)).concat();
        match rng.u8(..8) {
            0 => link.send_yamux(&bytes).ok(),
            1 => {
                mangle(rng, &mut bytes, &WORDS);
                link.send_bytes(&bytes).ok()
            }
            _ => link.send_bytes(&bytes).ok().map(|()| _ = link.call(r#""run""#)),
        };
    });
    check_log(&cluster);
}

#[test]
fn its_requests_for_a_console_are_served() {
    for release in releases() {
        let cluster = revive(&release);
        cluster.at("ash").wait("web", "running");
        let uid = text(&cluster.at("ash").json("get vm web")["uid"]);
        let streams = peer_messages(&release, "stream");
        assert!(!streams.is_empty());
        for mut stream in streams {
            // The fixture is in protocol 1, which did not have this key.
            if let Some(console) = stream["opening"].get_mut("console") {
                console["expects_output"] = false.into();
            }
            let mut link = PeerLink::open(&cluster["ash"], &cluster["birch"]);
            assert!(link.ping());
            let frame = link.stream(&stream["opening"].to_string().replace("WEB", &uid));
            assert_eq!(frame.unwrap()[0], stream["kind"], "{stream}");
        }
    }
}
