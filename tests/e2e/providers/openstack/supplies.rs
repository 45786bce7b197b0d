//! Volumes and floating addresses, which cost money for as long as they exist.

use serde_json::{Value, json};

use super::{Lab, Scene, Service};
use crate::harness::{assert_has, eventually, text};

const ALL: &str =
    "options.openstack = { boot_volume = true, volumes = [{ size = '1GiB' }], floating_ip = true";

impl Scene<'_> {
    pub(super) fn volumes(&self) -> Vec<Value> {
        self.lab.pages("shoal", Service::Cinder, "/v3/volumes/detail", "volumes")
    }

    pub(super) fn addresses(&self) -> Vec<Value> {
        self.lab.pages("shoal", Service::Neutron, "/v2.0/floatingips", "floatingips")
    }

    fn cinder(&self, user: &str, request: &str, body: Value) -> Value {
        self.lab.call(user, Service::Cinder, &request.replacen(' ', " /v3", 1), body)
    }

    /// The slot and size of each volume.
    fn slots(&self) -> Vec<String> {
        let slot =
            |one: &Value| format!("{} {}", text(&one["metadata"]["shoal:slot"]), one["size"]);
        let mut slots = Vec::from_iter(self.volumes().iter().map(slot));
        slots.sort();
        slots
    }
}

pub(super) fn whole_life(scene: &mut Scene) {
    scene.restart_with(
        "settings.floating_ip = 'lab-public'\nsettings.config_drive = true\n\
         settings.metadata = { team = 'ci', tier = 'any' }\n",
    );
    let entry = |size: &str| {
        format!(
            "image = 'lab-image'\n{size}\n[vm.options.openstack]\nboot_volume.type = 'lab-fast'\n\
             volumes = [{{ size = '2GiB' }}, {{ size = '1GiB' }}]\nmetadata.tier = 'db'\n"
        )
    };
    scene.apply("db", &entry("cpu = 1\nmemory = '512MiB'\ndisk = '3GiB'"));
    let status = scene.shoal().wait("db", "running");
    let [server] = &scene.servers()[..] else { panic!("{:?}", scene.servers()) };
    let [address] = &scene.addresses()[..] else { panic!("{:?}", scene.addresses()) };
    assert_eq!([&server["image"], &server["config_drive"]], ["", "True"]);
    assert_eq!([&server["metadata"]["team"], &server["metadata"]["tier"]], ["ci", "db"]);
    assert_eq!(address["floating_ip_address"], status["ip"]);
    assert_eq!(address["fixed_ip_address"], server["addresses"]["lab-net"][0]["addr"]);
    assert_eq!(scene.slots(), ["1 2", "2 1", "boot 3"]);
    let volumes = scene.volumes();
    assert!(volumes.iter().all(|one| one["attachments"][0]["server_id"] == server["id"]));
    let root = volumes.iter().find(|one| one["bootable"] == "true").unwrap();
    assert_eq!(root["volume_type"], "lab-fast");
    assert_eq!(root["volume_image_metadata"]["image_id"], status["image_fqn"]);

    let huge =
        format!("[[vm]]\nname = 'db'\n{}", entry("cpu = 19\nmemory = '512MiB'\ndisk = '3GiB'"));
    scene.shoal().input(huge).fails("apply -f -", "no flavor has cpu 19");
    scene.apply("db", &entry("cpu = 4\nmemory = '4GiB'\ndisk = '5GiB'"));
    scene.shoal().ok("stop db");
    scene.shoal().wait("db", "stopped");
    scene.shoal().ok("start db");
    assert_eq!(scene.shoal().wait("db", "running")["ip"], status["ip"]);
    let resized = scene.servers().remove(0);
    assert_eq!([&resized["id"], &resized["status"]], [&server["id"], &json!("ACTIVE")]);
    assert_eq!(resized["flavor"]["original_name"], "lab.large");
    assert_eq!(scene.slots(), ["1 2", "2 1", "boot 5"]);

    // A user keeps one data volume by detaching it, and the other by taking its mark off.
    let data =
        Vec::from_iter(volumes.iter().filter(|one| one != &root).map(|one| text(&one["id"])));
    let attachment =
        format!("DELETE /servers/{}/os-volume_attachments/{}", text(&server["id"]), data[0]);
    scene.nova("shoal", &attachment, Value::Null);
    scene.cinder("shoal", &format!("DELETE /volumes/{}/metadata/shoal:vm", data[1]), Value::Null);
    eventually("it is detached", || {
        scene.volumes().iter().any(|one| one["status"] == "available").then_some(())
    });

    // Nova would silently leave a volume that has a snapshot.
    let snapshot = json!({ "snapshot": { "volume_id": root["id"], "force": true } });
    let snapshot = text(&scene.cinder("shoal", "POST /snapshots", snapshot)["snapshot"]["id"]);
    scene.shoal().ok("delete vm db");
    eventually("the delete names the snapshot", || {
        let status = scene.shoal().json("get vm db")["status"].take();
        status["message"].as_str()?.contains("have snapshots").then_some(())
    });
    assert_eq!(scene.addresses(), [""; 0]);
    scene.cinder("shoal", &format!("DELETE /snapshots/{snapshot}"), Value::Null);
    scene.shoal().ok("wait vm db --for deleted --timeout 2m");
    assert_eq!(scene.slots(), ["1 2", "2 1"]);
    data.iter()
        .for_each(|id| drop(scene.cinder("shoal", &format!("DELETE /volumes/{id}"), Value::Null)));
    eventually("they go", || scene.volumes().is_empty().then_some(()));
    scene.restart_with("");
}

pub(super) fn flavor_with_no_disk(scene: &mut Scene) {
    let flavor = json!({ "id": "bare", "name": "bare", "vcpus": 1, "ram": 700, "disk": 0 });
    scene.nova("admin", "POST /flavors", json!({ "flavor": flavor }));
    scene.apply("lean", &Lab::VM.replace("512", "600"));
    assert_eq!(scene.shoal().wait("lean", "running")["details"]["flavor"], "bare");
    assert_eq!(scene.slots(), ["boot 10"]);
    scene.nova("admin", "DELETE /flavors/bare", Value::Null);
}

pub(super) fn failures_leave_nothing(scene: &mut Scene) {
    for (option, cause) in [
        ("boot_volume.type = 'lab-fats'", "Cinder has no volume type \"lab-fats\"; it has"),
        ("volumes = [{ size = '1GiB', kind = 'x' }]", "unknown field `kind`"),
        ("floating_ip = 'lab-net'", "no external network \"lab-net\"; it has lab-public"),
    ] {
        let manifest = format!("[[vm]]\nname = 'typo'\n{}options.openstack.{option}", Lab::VM);
        scene.shoal().input(manifest).fails("apply -f -", cause);
    }
    scene.apply("wordy", &format!("{}{ALL}, {} }}", Lab::VM, Lab::refused_option()));
    assert_has(text(&scene.shoal().wait("wordy", "failed")["message"]), "number of metadata");
    assert_eq!((scene.volumes().len(), scene.addresses().len()), (0, 0));

    // Within the quota, and larger than any hypervisor.
    let flavor = json!({ "name": "too-deep", "vcpus": 1, "ram": 512, "disk": 9000 });
    scene.nova("admin", "POST /flavors", json!({ "flavor": flavor }));
    for (options, cause) in [
        (
            ALL.replace("boot_volume = true", "flavor = 'too-deep'") + " }",
            "No valid host was found",
        ),
        (ALL.replace("1GiB", "600GiB") + " }", "Could not find any available weighted backend"),
        (ALL.replace("1GiB", "2000GiB") + " }", "exceeds allowed gigabytes quota"),
    ] {
        scene.apply("large", &format!("{}{options}", Lab::VM));
        scene.await_message("large", "pending", cause);
        scene.clear();
    }
}

pub(super) fn crashes(scene: &mut Scene) {
    // These have the marks of a VM of another cluster.
    let marks = json!({ "shoal:owner": "shoal-0", "shoal:vm": "1-1", "shoal:slot": "9" });
    let volume = json!({ "volume": { "size": 1, "metadata": marks } });
    let volume = text(&scene.cinder("shoal", "POST /volumes", volume)["volume"]["id"]);
    let external = "/v2.0/networks?router:external=true";
    let network = scene.lab.pages("shoal", Service::Neutron, external, "networks").remove(0);
    let wish =
        json!({ "floating_network_id": network["id"], "description": "shoal-0 shoal-vm-1-1" });
    let wish = json!({ "floatingip": wish });
    let address = scene.lab.call("shoal", Service::Neutron, "POST /v2.0/floatingips", wish);

    let requests =
        ["POST /v2.0/floatingips", "POST /v3/", "POST /v2.1/servers ", "PUT /v2.0/floatingips"];
    scene.relay.hold_at(&requests);
    scene.apply("tough", &format!("{}{ALL} }}", Lab::VM));
    requests.iter().for_each(|_| scene.crash_when_held());
    scene.shoal().wait("tough", "running");
    assert_eq!(scene.slots(), ["1 1", "9 1", "boot 10"]);
    assert_eq!((scene.servers().len(), scene.addresses().len()), (1, 2));
    let requests = ["DELETE /v2.1/servers", "DELETE /v2.0/floatingips"];
    scene.relay.hold_at(&requests);
    scene.shoal().ok("delete vm tough");
    requests.iter().for_each(|_| scene.crash_when_held());
    scene.shoal().ok("wait vm tough --for deleted --timeout 2m");

    for request in ["POST /v2.0/floatingips", "POST /v3/", "POST /v2.1/servers "] {
        scene.relay.hold_at(&[request]);
        scene.apply("brief", &format!("{}{ALL} }}", Lab::VM));
        scene.relay.await_held();
        scene.shoal().ok("delete vm brief");
        scene.crash_when_held();
        scene.shoal().ok("wait vm brief --for deleted --timeout 2m");
        assert_eq!((scene.slots(), scene.addresses().len()), (vec!["9 1".into()], 1), "{request}");
    }
    scene.cinder("shoal", &format!("DELETE /volumes/{volume}"), Value::Null);
    let request = format!("DELETE /v2.0/floatingips/{}", text(&address["floatingip"]["id"]));
    scene.lab.call("shoal", Service::Neutron, &request, Value::Null);
    eventually("the volume goes", || scene.volumes().is_empty().then_some(()));
}
