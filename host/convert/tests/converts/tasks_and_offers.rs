//! KubeGems' tasks and Liqo's offers.

use serde_json::json;

use super::*;

/// The task, with these documents in place of its resources.
fn task_of(documents: &[&str]) -> String {
    let items = documents.iter().map(|text| format!("    - {}\n", text.replace('\n', "\n      ")));
    format!("{}resources:\n{}", TASK.split_once("resources:").unwrap().0, String::from_iter(items))
}

#[test]
fn a_tasks_resources_become_its_members() {
    let conversion = convert(TASK);
    let task = &conversion.to_json()["task"][0];
    let (vm, pool) = (&task["vm"][0], &task["pool"][0]);
    assert_eq!([&task["name"], &task["host"]], ["kiosk", "pier"]);
    assert_eq!(json!([vm["name"], vm["cpu"], vm["host"]]), json!(["till", 2, null]));
    assert_eq!(
        json!([pool["name"], pool["replicas"], pool["update"], pool["template"]["image"]]),
        json!(["screens", 2, { "strategy": "on-finish" }, "registry.example/ok/screen:5"])
    );
    assert_eq!((conversion.entries().len(), conversion.remote_names().len()), (1, 0));
    assert_eq!(
        conversion.notes(),
        [
            "1.yaml: Microvm till: spec.resources[0].spec.host: not converted: \
             a member runs on its task's host",
            "1.yaml: Deployment menu: spec.resources[3]: not converted: it has no meaning in shoal",
        ]
    );
}

#[test]
fn a_members_fault_has_its_place_in_the_task() {
    assert_fails(
        &edit(TASK, "vcpu: 1", "vcpu: 0"),
        "1.yaml:40: spec.resources[2].spec.template.spec.vcpu: as task.pool[0].template.cpu:",
    );
}

#[test]
fn images_leave_a_task_and_what_it_cannot_hold_is_listed() {
    let conversion = convert(&task_of(&[WORKER, OFFER, TASK]));
    let kinds = Vec::from_iter(conversion.entries().iter().map(|entry| entry.kind));
    assert_eq!(kinds, ["image", "image", "task"]);
    assert_eq!(conversion.to_json()["task"][0]["pool"], manifest(WORKER)["pool"]);
    assert_notes(&conversion, "a task cannot hold an offer");
    assert_notes(&conversion, "a task cannot hold a task");
    assert_fails(&task_of(&[OFFER]), "kiosk: not converted: none of its resources makes a VM");
}

#[test]
fn an_offer_keeps_its_terms() {
    let conversion = convert(OFFER);
    let expected = json!({
        "name": "surplus",
        "quota": { "cpu": 12, "memory": "19073MiB", "example.com/gpu": 2 },
        "labels": { "site": "harbour" },
        "prices": { "cpu": 0.03, "memory": 0.005 },
        "images": ["registry.example/ok/root:7"],
        "storage_classes": [{ "name": "quick", "default": true }, { "name": "deep" }],
    });
    assert_eq!(conversion.to_json(), json!({ "offer": [expected] }));
    assert_notes(&conversion, "spec.resourceQuota.hard.cpu: rounded down to 12");
    assert_notes(&conversion, "spec.clusterId: not converted");
    assert_notes(&conversion, "spec.images[0].sizeBytes, spec.resourceQuota.hard.pods, status");
}

#[test]
fn quantities_are_read_as_kubernetes_reads_them() {
    for (written, expected) in [
        ("memory: 1.5Gi", "1536MiB"),
        ("memory: 2097152Ki", "2GiB"),
        ("memory: 1073741824", "1GiB"),
        ("memory: 1e9", "953MiB"),
        ("memory: 1073741824000m", "1GiB"),
        ("limits.memory: 1Ti", "1TiB"),
    ] {
        let made = manifest(&edit(OFFER, "memory: 20G", written));
        assert_eq!(made["offer"][0]["quota"]["memory"], expected, "{written}");
    }
    for written in ["-1Gi", "Gi", "inf", "9Ei"] {
        assert_fails(&edit(OFFER, "20G", written), "1.yaml:10: spec.resourceQuota.hard.memory: ");
    }
    let with_disk = convert(&edit(OFFER, "pods: \"90\"", "ephemeral-storage: 50Gi"));
    assert_eq!(with_disk.to_json()["offer"][0]["quota"]["disk"], "50GiB");
    assert_notes(&with_disk, "every lent VM must give one");
}

#[test]
fn a_withdrawn_offer_is_not_made_again() {
    let withdrawn = edit(OFFER, "clusterId: lender-7", "withdrawalTimestamp: 2030-01-01T00:00:00Z");
    assert_fails(&withdrawn, "surplus: not converted: it is withdrawn");
}
