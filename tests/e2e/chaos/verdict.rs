//! Holds what clients were told, and what providers had, against the guarantees.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use shoal_model::Timestamp;

use super::clients::Call;
use super::watcher::{Sighting, machines};
use super::{AGENTS, Outage};
use crate::harness::{Cluster, eventually, text};

/// Longer than a host waits before it answers an assignment unasked.
const QUIET: Duration = Duration::from_secs(6);

/// A time in which one agent held another lost.
struct Loss {
    agent: String,
    from: Timestamp,
    until: Option<Timestamp>,
}

fn losses_in(log: &str) -> Vec<Loss> {
    let mut losses = Vec::new();
    for line in log.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            [at, _, agent, "is", "lost:", ..] => {
                losses.push(Loss { agent: agent.into(), from: at.parse().unwrap(), until: None });
            }
            [at, _, agent, "is", "in", "sight"] => {
                for loss in losses.iter_mut().filter(|loss| loss.agent == agent) {
                    loss.until.get_or_insert(at.parse().unwrap());
                }
            }
            _ => {}
        }
    }
    losses
}

/// G7: all agents come to show the same, with nothing on its way, and that stays as it is.
pub(super) fn await_rest(cluster: &Cluster) {
    let is_settled = |vm: &Value| {
        let (phase, reason) = (text(&vm["status"]["phase"]), text(&vm["status"]["reason"]));
        phase == "running" || ["no-room", "too-large"].contains(&&*reason)
    };
    let agreed = || {
        let [first, others @ ..] = AGENTS.map(|agent| cluster.at(agent).list("vms"));
        (first.iter().all(is_settled) && others.iter().all(|vms| *vms == first)).then_some(first)
    };
    eventually("G7: the cluster is at rest", || {
        let before = agreed()?;
        std::thread::sleep(QUIET);
        (agreed()? == before).then_some(())
    });
}

pub(super) fn check(
    cluster: &Cluster,
    history: &[Call],
    outages: &[Outage],
    sightings: &BTreeMap<String, Sighting>,
) {
    let listed = cluster.at("ash").list("vms");
    let vms: BTreeMap<_, _> = listed.iter().map(|vm| (text(&vm["uid"]), vm)).collect();
    let mut deletes = BTreeMap::<_, Vec<_>>::new();
    for call in history.iter().filter(|call| call.method == Method::DELETE) {
        deletes.entry(&*call.name).or_default().push(call);
    }
    let first_delete = |name: &str, uid: &str| {
        let is_its = |call: &&&Call| call.is_undecided() || call.reply["uid"] == uid;
        deletes.get(name)?.iter().filter(is_its).map(|call| call.began).min()
    };
    let losses: Vec<_> = AGENTS.iter().flat_map(|agent| losses_in(&cluster[agent].log())).collect();

    let acknowledged: Vec<_> = history.iter().filter(|call| call.is_acknowledged()).collect();
    for call in &acknowledged {
        let (uid, generation) = (text(&call.reply["uid"]), call.reply["generation"].as_u64());
        let deleted_at = first_delete(&call.name, &uid);
        assert!(call.copies > 0, "G2: {call:#?}");
        match vms.get(&uid) {
            Some(_) if call.method == Method::DELETE => panic!("G7: it is back after {call:#?}"),
            Some(vm) => {
                assert!(vm["generation"].as_u64() >= generation, "G2: {vm:#} undid {call:#?}")
            }
            None => assert!(deleted_at.is_some(), "G2: nothing is left of {call:#?}"),
        }
        let Some(seen) = sightings.get(&uid) else { continue };
        if seen.hosts().len() > 1 {
            assert!(call.reply["at_most_once"] != true, "G3: {seen:#?} of {call:#?}");
            check_move(call, seen, history, &losses);
        } else {
            let was_asked = seen.ended.is_none_or(|at| deleted_at.is_some_and(|asked| asked < at));
            assert!(was_asked && seen.boots.len() == 1, "G6: {seen:#?} of {call:#?}");
        }
    }

    let names: BTreeSet<_> = listed.iter().map(|vm| text(&vm["name"])).collect();
    assert_eq!(names.len(), listed.len(), "G4: two VMs show one name");
    check_copies(cluster, &vms);

    let was_out = |call: &Call| {
        outages
            .iter()
            .any(|out| out.agent == call.agent && out.from <= call.ended && call.began <= out.until)
    };
    for call in history.iter().filter(|call| call.method == Method::POST && !was_out(call)) {
        // A repeat may find its first try in the middle of being withdrawn.
        let must_repeat =
            call.reply["detail"].as_str().is_some_and(|text| text.contains("being removed"));
        assert!(call.status.is_none_or(|status| status < 500) || must_repeat, "G5: {call:#?}");
    }

    let count = |is_it: &dyn Fn(&Call) -> bool| history.iter().filter(|call| is_it(call)).count();
    let moved = sightings.values().filter(|seen| seen.hosts().len() > 1).count();
    let conflicts = names.iter().filter(|name| name.contains(".conflict-")).count();
    let (on_one, silent) = (count(&|call| call.copies == 1), count(&|call| call.status.is_none()));
    println!(
        "  {} requests: {} acknowledged, {on_one} of them on one disk; {silent} unanswered",
        history.len(),
        acknowledged.len()
    );
    println!(
        "  {} VMs ran, {moved} on a second host; {conflicts} name conflicts are left",
        sightings.len()
    );
    let created = count(&|call| call.status == Some(201));
    assert!(
        created > 10 && sightings.len() * 5 > created && !losses.is_empty(),
        "too little happened"
    );
}

/// G3, for a VM that has been on two hosts.
fn check_move(call: &Call, seen: &Sighting, history: &[Call], losses: &[Loss]) {
    let calls = || history.iter().filter(|other| other.name == call.name);
    let placers = calls().filter(|other| other.method == Method::POST || other.status != Some(200));
    let involved: Vec<_> = placers.map(|other| AGENTS[other.agent]).chain(seen.hosts()).collect();
    let born: Timestamp = text(&call.reply["created_at"]).parse().unwrap();
    let moved = Timestamp(seen.boots.iter().map(|(_, at)| at.cast_signed()).max().unwrap());
    let is_cause = |Loss { agent, from, until }: &Loss| {
        involved.contains(&&**agent) && *from <= moved && until.is_none_or(|until| born <= until)
    };
    assert!(
        losses.iter().any(is_cause),
        "G3: {seen:#?} of {call:#?} with neither host nor placer lost"
    );
}

/// G3: one copy of each VM runs, where the cluster says, and any other is stopped and reported.
fn check_copies(cluster: &Cluster, vms: &BTreeMap<String, &Value>) {
    let mut running = BTreeSet::new();
    for host in AGENTS {
        for (uid, machine) in machines(&cluster[host].sim_folder()) {
            let vm = vms.get(&uid).unwrap_or_else(|| panic!("G7: {host} still has {uid}"));
            let kept = json!({ "host": host, "phase": "stopped", "kept": true });
            let is_kept = vm["status"]["other_copies"].as_array().unwrap().contains(&kept);
            let is_home = vm["status"]["host"] == host;
            assert!(
                if machine.stopped { is_kept } else { is_home },
                "G3: {host} has a twin of {vm:#}"
            );
            running.extend(is_home.then_some(uid));
        }
    }
    let shown = vms.iter().filter(|(_, vm)| vm["status"]["phase"] == "running");
    assert!(shown.map(|(uid, _)| uid).eq(&running), "G6: a VM is shown running, and is not");
}

/// G4 with all in sight, and G5 down to the last agent.
pub(super) fn check_last_agent(cluster: &mut Cluster) {
    let mut statuses = std::thread::scope(|scope| {
        let (cluster, entry) = (&*cluster, json!({ "name": "contested" }));
        let create = |agent| (agent, entry.clone());
        let racers = AGENTS.map(create).map(|(agent, entry)| {
            scope.spawn(move || cluster.http(agent, "POST vms", entry).status)
        });
        racers.map(|racer| racer.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409, 409, 409], "G4");
    let calm = cluster.http("ash", "POST vms", json!({ "name": "calm" }));
    assert!(!calm.head.contains("shoal-copies: 1") && calm.status == 201, "G2: {calm:#?}");

    let names: Vec<_> = cluster.at("ash").list("vms").iter().map(|vm| text(&vm["name"])).collect();
    cluster.at("ash").ok(&format!("delete vms {}", names.join(" ")));
    eventually("G7: what was deleted is gone", || {
        let has_any = |agent: &&str| {
            !cluster[agent].simulated().is_empty() || !cluster.at(agent).list("vms").is_empty()
        };
        (!AGENTS.iter().any(has_any)).then_some(())
    });
    for victim in &AGENTS[1..] {
        cluster.kill(victim);
        cluster.at("ash").place(&format!("after-{victim}"));
    }
}
