//! Directories, backups and plugins.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use shoal_cluster::kinds::*;
use shoal_cluster::{Body, Marks, Record};
use shoal_kit::frozen::{loss, releases};
use shoal_model::image::ImageSpec;
use shoal_model::offer::OfferSpec;
use shoal_model::pool::PoolSpec;
use shoal_model::task::TaskSpec;
use shoal_model::ticket::{JoinTicket, OfferTicket};

use super::{read_json, records_of, revive, unpack};
use crate::harness::{Cluster, SIM, assert_has, eventually, shoal, text};

fn answers(release: &Path) -> impl Iterator<Item = (String, Value)> {
    read_json(&release.join("answers.json")).as_object().unwrap().clone().into_iter()
}

#[test]
fn each_kind_of_record_is_read_and_written_back_whole() {
    type Rewrite = fn(&Record) -> Option<Record>;
    fn kind<B: Body>() -> (&'static str, Rewrite) {
        (B::KIND, |old| Some(Record::new(old.uid, &old.read::<B>()?)))
    }
    macro_rules! kinds {
        ($($body:ty)*) => { [$(kind::<$body>()),*] };
    }
    let kinds = kinds!(
        Advert Assignment Claim Cordon Deletion Departure Intent Invitation Marks Member ControllerNote WithdrawalNotice
        OfferToken PolicySetting Pushed InvitationUse Setting ShadowSetting Token Vouch Withdrawal OfferUpdate
        Declared<ImageSpec> Declared<OfferSpec> Declared<PoolSpec> Declared<TaskSpec>
    );
    let mut seen = BTreeSet::new();
    for release in releases() {
        for old in records_of(&fs::read(release.join("cluster.backup")).unwrap()) {
            let record: Record = serde_json::from_str(&old.to_string()).unwrap();
            let (kind, rewrite) = kinds.iter().find(|(kind, _)| *kind == record.kind).unwrap();
            let new = rewrite(&record).unwrap_or_else(|| panic!("unreadable: {old}"));
            assert_eq!(loss(&old, &json!(new)), None, "{old}");
            seen.insert(*kind);
        }
    }
    assert_eq!(seen, BTreeSet::from(kinds.map(|(kind, _)| kind)));
}

#[test]
fn a_directory_opens_whole_and_its_plugins_and_secrets_still_work() {
    for release in releases() {
        let mut cluster = revive(&release);
        let ash = cluster.at("ash");
        ash.wait("web", "running");
        for (route, old) in answers(&release) {
            let new = cluster.http("ash", &format!("GET {route}"), "").body;
            assert_eq!(loss(&old, &new), None, "{route}");
        }
        let report = ash.apply(&fs::read_to_string(release.join("fleet.toml")).unwrap());
        assert!(report.lines().all(|line| line.contains(" unchanged")), "{report}");

        ash.place("fresh --provider sim --host ash");
        assert_eq!(ash.wait("fresh", "running")["policy"], "policy");
        ash.place("probe --host lab --cpu 1 --memory 64MiB --option probe.remember=this");
        assert_eq!(ash.wait("probe", "running")["provider"], "probe");
        ["fresh", "probe", "web"].iter().for_each(|name| ash.remove(name));

        let read = |name| fs::read_to_string(cluster.path(name)).unwrap();
        let ticket: OfferTicket = read("ticket").parse().unwrap();
        let bearer = format!("authorization: Bearer {}", ticket.token);
        assert_eq!(cluster.http_with("ash", "GET loan", &[&bearer], "").body["used"]["cpu"], 1);
        let saved = shoal().env("XDG_CONFIG_HOME", cluster.path("config").to_str().unwrap());
        saved.ok(&format!("--context frozen --url {} get hosts", cluster["ash"].url()));
        let addresses = vec![cluster["ash"].url().replace("https://", "")];
        let invitation = JoinTicket { addresses, ..read("invitation").parse().unwrap() };
        cluster.prepare("newcomer", SIM).locally().ok(&format!("join {invitation}"));
        cluster.start("newcomer");
        assert_eq!(cluster.at("newcomer").create("far --host newcomer")["policy"], "policy");
        assert!(!cluster["ash"].log().contains("unreadable"));
    }
}

#[test]
fn its_objects_take_edits_and_go_on_counting_generations() {
    for release in releases() {
        let cluster = revive(&release);
        let started_at = cluster.at("ash").wait("web", "running")["started_at"].take();
        let edits = [
            ("vms/web", "/labels/team", json!("web")),
            ("vms/away", "/priority", json!(1)),
            ("pools/runners", "/replicas", json!(3)),
            ("tasks/site", "/pool/0/replicas", json!(2)),
            ("images/debian:12", "/refs/cloud/id", json!("4e2d")),
            ("offers/spare", "/prices/cpu", json!(0.25)),
        ];
        for (route, field, value) in edits {
            let mut wanted = cluster.http("ash", &format!("GET {route}"), "").body;
            *wanted.pointer_mut(field).unwrap() = value;
            assert_eq!(
                cluster.http("ash", &format!("PUT {route}"), &wanted).status,
                200,
                "{route}"
            );
            let mut stored = cluster.http("ash", &format!("GET {route}"), "").body;
            wanted["generation"] = (wanted["generation"].as_u64().unwrap() + 1).into();
            wanted["status"] = Value::Null;
            stored["status"] = Value::Null;
            assert_eq!(stored, wanted, "{route}");
        }
        assert_eq!(cluster.at("ash").wait("web", "running")["started_at"], started_at);
    }
}

#[test]
fn a_job_that_ended_is_read_and_not_run_again() {
    for release in releases() {
        let mut cluster = revive(&release);
        cluster.kill("ash");
        let (ash, (folder, _)) = (cluster.at("ash"), cluster["ash"].jobs().remove(0));
        // The ledger does not have this, so it can only come from the job.
        let output = format!("{}again", fs::read_to_string(folder.join("output")).unwrap());
        fs::write(folder.join("output"), &output).unwrap();
        cluster.start("ash");
        let said = || text(&ash.json("get vm job")["status"]["message"]);
        let message =
            eventually("the job is read", || Some(said()).filter(|it| it.contains("again")));
        assert_eq!(message, format!("exited with code 0: {output}"));
    }
}

#[test]
fn a_backup_is_restored_whole() {
    for release in releases() {
        let mut cluster = Cluster::empty();
        let backup = release.join("cluster.backup");
        cluster.prepare("ash", SIM).locally().input(fs::read(backup).unwrap()).ok("restore -");
        unpack(&release, &cluster, &["ash/admin.token"]);
        cluster.start("ash");
        // Members are made anew, and events and decisions are not in a backup.
        let kept =
            "vms/web pools tasks images offers accounts plugins policy policy/history cluster";
        let answers = answers(&release).filter(|(route, _)| kept.split(' ').any(|it| it == route));
        for (route, mut old) in answers {
            // It follows from the hosts, which are new.
            old.as_object_mut().unwrap().remove("status");
            let items = old.get_mut("items").and_then(Value::as_array_mut);
            items
                .into_iter()
                .flatten()
                .for_each(|item| _ = item.as_object_mut().unwrap().remove("status"));
            let new = cluster.http("ash", &format!("GET {route}"), "").body;
            assert_eq!(loss(&old, &new), None, "{route}");
        }
        assert_eq!(cluster.at("ash").create("fresh")["policy"], "policy");
    }
}

#[test]
fn a_provider_still_passes_the_suite() {
    for release in releases() {
        assert_has(shoal().within(release).ok("plugin test provider.wasm"), " 0 failed");
    }
}
