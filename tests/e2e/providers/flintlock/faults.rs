//! A daemon that fails, goes away, or leaves things unclear.

use super::{Flintlockd, ROOM, followed, host_of, manifest, says, status};
use crate::harness::{Cluster, assert_has, eventually, text};

const PENDING: u8 = 0;
const DELETING: u8 = 3;

#[test]
fn v1_a_mistyped_image_fails_with_its_name_and_holds_up_no_other_vm() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    let mistype = |name, right: &str| manifest(name).replace(&format!("ok/{right}"), "typo/x");
    ash.apply(&(mistype("root", "root") + &mistype("kernel", "kernel") + &manifest("fine")));
    ash.wait("fine", "running");
    for name in ["root", "kernel"] {
        let failed = ash.wait(name, "failed");
        assert_has(text(&failed["message"]), "could not pull or unpack registry.example/typo/x:1");
        ash.remove(name);
    }
    assert_eq!(daemon.records().len(), 1);
    assert_eq!(status(&ash, "fine")["phase"], "running");
}

#[test]
fn v8_a_vm_that_never_reached_the_daemon_can_be_deleted() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    daemon.tell("stop");
    ash.apply(&manifest("db"));
    says(&ash, "db", "cannot reach flintlockd");
    ash.ok("delete vm db");
    ash.wait_for_reason("db", "delete-failed");

    daemon.tell("start");
    ash.ok("wait vm db --for deleted --timeout 2m");
    assert_eq!(daemon.calls("CreateMicroVM"), 0);
}

#[test]
fn v10_of_two_records_with_one_name_the_one_that_is_not_being_deleted_is_followed() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    daemon.tell("pause");
    ash.apply(&manifest("db"));
    let first = followed(&says(&ash, "db", "preparing"));

    daemon.tell("stop");
    let mut record = daemon.only_record();
    daemon.tell(&format!("drop {first}"));
    for state in [DELETING, PENDING] {
        record["status"]["state"] = state.into();
        daemon.tell(&format!("plant {record}"));
    }
    let pending = text(&daemon.tell("start")["records"][1]["spec"]["uid"]);
    eventually("the pending one is followed", || {
        (status(&ash, "db")["details"]["flintlock_uid"] == *pending).then_some(())
    });

    daemon.tell("resume");
    assert_eq!(followed(&ash.wait("db", "running")), pending);
    assert_eq!(daemon.calls("CreateMicroVM"), 1);
}

#[test]
fn a_create_whose_reply_is_lost_makes_one_vm() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    daemon.tell("lose-reply CreateMicroVM");
    ash.apply(&manifest("db"));
    assert_eq!(followed(&ash.wait("db", "running")), daemon.only_record()["spec"]["uid"]);
    assert_eq!(daemon.calls("CreateMicroVM"), 1);

    daemon.tell("lose-reply DeleteMicroVM");
    ash.remove("db");
    assert!(daemon.records().is_empty());
}

#[test]
fn a_create_that_lands_after_the_agent_restarts_makes_one_vm() {
    let daemon = Flintlockd::start();
    let (mut cluster, ash) = host_of(&daemon);
    daemon.tell("delay CreateMicroVM");
    ash.apply(&manifest("db"));
    says(&ash, "db", "may yet take effect");
    cluster.restart("ash");
    daemon.tell("land");
    ash.wait("db", "running");
    assert_eq!((daemon.records().len(), daemon.calls("CreateMicroVM")), (1, 1));
}

#[test]
fn a_daemon_that_is_down_makes_its_vms_unknown_and_no_others() {
    let pool = [("east", Flintlockd::start()), ("west", Flintlockd::start())];
    let remotes =
        pool.each_ref().map(|(name, one)| format!("[remotes.{name}]\n{ROOM}{}", one.keys()));
    let cluster = Cluster::of(&["ash"], &remotes.concat());
    let (ash, [(_, east), (_, west)]) = (cluster.at("ash"), &pool);
    let on = |host, name| ash.apply(&format!("{}host = '{host}'\n", manifest(name)));
    on("east", "db");
    let uid = followed(&ash.wait("db", "running"));

    east.tell("stop");
    assert_eq!(ash.wait("db", "unknown")["reason"], "provider-unavailable");
    on("west", "web");
    ash.wait("web", "running");

    east.tell("start");
    assert_eq!(followed(&ash.wait("db", "running")), uid);
    assert_eq!([east, west].map(|daemon| daemon.calls("CreateMicroVM")), [1, 1]);
}

#[test]
fn a_vm_that_was_removed_behind_its_back_fails_and_a_strangers_is_left_alone() {
    let daemon = Flintlockd::start();
    let (_cluster, ash) = host_of(&daemon);
    ash.apply(&manifest("db"));
    let uid = followed(&ash.wait("db", "running"));
    let mut stranger = daemon.only_record();
    stranger["spec"]["metadata"].take();
    daemon.tell(&format!("plant {stranger}"));
    daemon.tell(&format!("drop {uid}"));

    assert_has(text(&ash.wait("db", "failed")["message"]), "deleted from flintlockd");
    ash.remove("db");
    assert_eq!((daemon.calls("CreateMicroVM"), daemon.calls("DeleteMicroVM")), (1, 0));
}
