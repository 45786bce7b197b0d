//! `init`, `invite`, `join`, and an agent that cannot start.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use crate::harness::{Cluster, PeerLink, Port, SIM, assert_has, shoal, text};

#[test]
fn init_writes_private_files_and_changes_nothing_when_run_again() {
    let (cluster, port) = (Cluster::empty(), Port::reserve());
    let dir = cluster.path("new/dir");
    let init =
        format!("init --dir {} --name ash --listen 127.0.0.1:{}", dir.display(), port.number);
    assert_has(shoal().ok(&init), "ash founded cluster");
    let files = || {
        let paths = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        paths
            .map(|path| (fs::read(&path).ok(), path.metadata().unwrap().permissions().mode(), path))
            .collect::<Vec<_>>()
    };
    let before = files();
    assert!(before.iter().all(|(_, mode, _)| mode & 0o077 == 0), "{before:?}");
    assert!(["ca.pem", "admin.token"].iter().all(|name| dir.join(name).is_file()));
    let config = fs::read_to_string(dir.join("agent.toml")).unwrap();
    assert!(config.contains("[providers.qemu]") && !config.contains("sim"), "{config}");

    assert_has(shoal().ok(&init), "already a member");
    shoal().fails(&init.replace("ash", "oak"), "--name differs from");
    assert_eq!(files(), before);
}

#[test]
fn a_host_joins_through_any_member_while_the_founder_is_dead() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("ash");
    let invitation = cluster["birch"].locally().ok("invite");
    assert_eq!(invitation.split_whitespace().count(), 1);
    let file = cluster.write("invitation", format!("\u{feff}{}\r\n", invitation.trim()));
    let join = format!("join --token-file {file}");
    assert_has(cluster.prepare("cedar", SIM).locally().ok(&join), "cedar joined");
    assert_has(cluster["cedar"].locally().ok(&join), "already a member");
    cluster.start("cedar");
    cluster.start("ash");
    assert_eq!(cluster.at("ash").place("vm --host cedar"), "cedar");
}

#[test]
fn a_wrong_expired_or_foreign_invitation_is_refused_and_joins_nothing() {
    let (mut cluster, other) = (Cluster::of(&["ash"], SIM), Cluster::of(&["oak"], SIM));
    let invite = |flags: &str| cluster.at("ash").ok(&format!("invite {flags}")).trim().to_owned();
    let (good, expired) = (invite(""), invite("--ttl 0s"));
    let newcomer = cluster.prepare("birch", SIM).locally();

    newcomer.fails("join nonsense", "not an invitation");
    newcomer.fails(&format!("join {}", &good[..good.len() - 4]), "not all of one");
    newcomer.fails(&format!("join {expired}"), "the invitation expired");
    other["oak"].locally().fails(&format!("join {good}"), "belongs to another cluster");
    newcomer.fails("agent", "run `shoal init` or `shoal join` first");
    let guess = format!(
        r#"{{"secret": "guess", "receipt": "", "protocols": [2], "member": {{"name": "x", "key": "{}", "address": "", "remotes": []}}}}"#,
        "0".repeat(64)
    );
    assert_eq!(cluster.http_with("ash", "POST join", &[], guess).status, 403);

    cluster.kill("ash");
    newcomer.fails(&format!("join {good}"), "no agent of the cluster answered");
    cluster.start("ash");
    assert_eq!(
        cluster.at("ash").json("get policy")["status"]["agents"].as_array().unwrap().len(),
        1
    );
    assert_has(newcomer.ok(&format!("join {good}")), "birch joined");
}

#[test]
fn an_invitation_admits_only_as_many_as_it_says_however_they_race() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    let join = format!("join {}", cluster.at("birch").ok("invite --uses 2"));
    let newcomers = ["c", "d", "e", "f", "g"].map(|name| cluster.prepare(name, SIM).locally());
    let runs = thread::scope(|scope| {
        newcomers
            .each_ref()
            .map(|one| scope.spawn(|| one.run(&join)))
            .map(|run| run.join().unwrap())
    });
    let refused: Vec<_> = runs.iter().filter(|run| run.code != Some(0)).collect();
    assert_eq!(refused.len(), 3, "{runs:#?}");
    refused.iter().for_each(|run| assert_has(&run.stderr, "used up"));
}

#[test]
fn a_spent_invitation_serves_again_only_the_host_that_spent_it() {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    let mut cluster = Cluster::of(&["ash"], SIM);
    let invitation = cluster.at("ash").ok("invite");
    let birch = cluster.prepare("birch", SIM).locally();
    birch.ok(&format!("join {invitation}"));
    // As if the reply had been lost.
    let dir = &cluster["birch"].dir;
    fs::remove_file(dir.join("shoal.db")).unwrap();
    fs::rename(dir.join("agent.key"), dir.join("joining.key")).unwrap();
    assert_has(birch.ok(&format!("join {invitation}")), "birch joined");

    let ticket = BASE64_URL_SAFE_NO_PAD
        .decode(invitation.trim().strip_prefix("shoal-join-").unwrap())
        .unwrap();
    let secret = std::str::from_utf8(&ticket[4..]).unwrap().split(' ').nth(1).unwrap();
    let key = rcgen::KeyPair::from_pem(
        &fs::read_to_string(cluster["birch"].dir.join("agent.key")).unwrap(),
    )
    .unwrap();
    let public = shoal_model::Digest::of(rcgen::PublicKeyData::subject_public_key_info(&key));
    let member =
        serde_json::json!({ "name": "birch", "key": public, "address": "", "remotes": [] });
    let reply = cluster.http_with(
        "ash",
        "POST join",
        &[],
        serde_json::json!({ "secret": secret, "receipt": "", "member": member, "protocols": [2] }),
    );
    assert_eq!(reply.status, 403);
    assert_has(text(&reply.body["detail"]), "used up");
}

#[test]
fn a_remote_is_a_host_of_its_own_and_its_name_is_refused_to_others() {
    let lab =
        "[remotes.lab]\nplugin = 'sim'\nlabels = { site = 'lab' }\ncapacity = { cpu = 200 }\n";
    let mut cluster = Cluster::empty();
    cluster.add("ash", lab);
    cluster.add("birch", SIM);
    let status = cluster.at("birch").json("get host lab")["status"].take();
    assert_eq!((text(&status["agent"]), &status["capacity"]["cpu"]), ("ash".into(), &200.into()));
    assert_eq!(cluster.at("birch").place("vm --require site=lab"), "lab");

    let join = format!("join {}", cluster.at("birch").ok("invite"));
    cluster.prepare("cedar", lab).locally().fails(&join, "the host name lab belongs to agent ash");
    cluster.prepare("lab", SIM).locally().fails(&join, "the host name lab belongs to agent ash");
    cluster["cedar"].configure(SIM);
    cluster["cedar"].locally().ok(&join);

    cluster.kill("birch");
    cluster["birch"].configure(lab);
    cluster["birch"].locally().fails("agent", "the host name lab belongs to agent ash");
}

#[test]
fn an_agent_that_cannot_start_says_why_in_one_line() {
    let mut cluster = Cluster::of(&["ash"], SIM);
    let ash = cluster["ash"].locally();
    ash.fails("agent", "another agent is using");
    cluster.kill("ash");

    let squatter = cluster["ash"].port.occupy();
    ash.fails("agent", "is already in use");
    drop(squatter);
    for (keys, cause) in [
        ("[lables]", "agent.toml:3: lables: unknown key; did you mean `labels`?"),
        ("[capacity]\nmemory = 'lots'", "agent.toml:4: capacity.memory: \"lots\" is not a size"),
        ("advertise = '0.0.0.0:1'", "agent.toml:3: advertise: other hosts cannot dial"),
        ("capacity.CPUs = 4", "agent.toml:3: capacity.CPUs: did you mean `cpu`"),
        (
            "[providers.qemo]",
            "[providers.qemo] in agent.toml: there is no built-in provider named qemo",
        ),
        (
            "[remotes.ash]\nplugin = 'sim'",
            "agent.toml:3: remotes.ash: this is the agent's own name",
        ),
        (
            "[providers.sim]\nallow.origins = ['x']",
            "agent.toml:4: providers.sim.allow.origins[0]: \"x\" is not an origin",
        ),
    ] {
        cluster["ash"].configure(keys);
        ash.fails("agent", cause);
    }
    fs::write(cluster["ash"].dir.join("agent.toml"), "name = 'oak'").unwrap();
    ash.fails("agent", "joined as ash, and cannot be renamed");
}

#[test]
fn a_member_that_was_away_during_a_join_needs_no_go_between() {
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    cluster.add("cedar", SIM);
    cluster.kill("ash");
    cluster.start("birch");
    assert_eq!(cluster.at("birch").place("vm --host cedar"), "cedar");
}

#[test]
fn a_certificate_of_the_cluster_makes_no_peer_without_a_listed_key() {
    use rcgen::PublicKeyData;
    let mut cluster = Cluster::of(&["ash", "birch"], SIM);
    cluster.kill("birch");
    let mut records = Vec::new();
    let ledger = shoal_cluster::Database::open(&cluster["birch"].dir.join("shoal.db")).unwrap();
    ledger.each_record(|record| records.push(serde_json::json!(record))).unwrap();
    // A new key, with the CA's key and the seal that was made for birch's.
    let key = rcgen::KeyPair::generate().unwrap();
    fs::write(cluster["birch"].dir.join("agent.key"), key.serialize_pem()).unwrap();
    records.retain(|record| record["kind"] == "member" && record["name"] == "birch");
    records[0]["rank"][0] = 1.into();
    records[0]["body"]["key"] =
        shoal_model::Digest::of(key.subject_public_key_info()).to_string().into();

    let mut link = PeerLink::open(&cluster["ash"], &cluster["birch"]);
    let introduce = serde_json::json!({ "introduce": { "records": records } }).to_string();
    for call in [r#""ping""#, r#""fingerprint""#, &introduce, r#""ping""#] {
        assert_eq!(link.call(call), Some("stranger".into()));
    }
    assert_has(cluster["ash"].log(), "refused a peer");
}

#[test]
fn a_join_at_another_members_address_is_refused_and_spends_nothing() {
    let mut cluster = Cluster::of(&["ash"], SIM);
    let (token, port) = (cluster.at("ash").ok("invite"), cluster["ash"].port.number);
    let birch = cluster.prepare("birch", &format!("advertise = '127.0.0.1:{port}'")).locally();
    birch.fails(&format!("join {token}"), "the member ash is at 127.0.0.1");
    cluster["birch"].configure("");
    let file = cluster.write("invitation", token);
    assert_has(birch.run(&format!("join {file}")).stderr, "give it as --token-file");
    birch.ok(&format!("join --token-file {file}"));
}
