//! What goes wrong.

use serde_json::{Value, json};

use super::{Lab, PASSWORD, Scene, Service};
use crate::harness::{assert_has, eventually, text};

fn with_option(option: &str) -> String {
    format!("{}options.openstack.{option}", Lab::VM)
}

pub(super) fn wrong_names(scene: &mut Scene) {
    for (keys, cause) in [
        (Lab::VM.replace("lab-image", "lab-imgae"), "Glance has no image \"lab-imgae\""),
        (with_option("flavor = 'lab.smal'"), "Nova has no flavor \"lab.smal\""),
        (with_option("networks = ['lab-nte']"), "Neutron has no network \"lab-nte\""),
        (with_option("key_name = 'x'"), "Nova has no key pair \"x\""),
        (with_option("availability_zone = 'x'"), "Nova has no zone \"x\""),
        (with_option("security_groups = ['x']"), "Neutron has no security group \"x\""),
    ] {
        let manifest = format!("[[vm]]\nname = 'typo'\n{keys}");
        scene.shoal().input(manifest).fails("apply -f -", cause);
    }
    scene.apply("wordy", &with_option(&Lab::refused_option()));
    assert_has(
        text(&scene.shoal().wait("wordy", "failed")["message"]),
        "Nova answered 403: Maximum number of metadata",
    );
    assert_eq!(scene.servers(), [""; 0]);
}

pub(super) fn error_servers(scene: &mut Scene) {
    // Within the quota, and larger than any hypervisor.
    let flavor = json!({ "name": "too-large", "vcpus": 1, "ram": 512, "disk": 9000 });
    scene.nova("admin", "POST /flavors", json!({ "flavor": flavor }));
    scene.apply("large", &with_option("flavor = 'too-large'"));
    scene.await_message("large", "pending", "No valid host was found");
    eventually("no server is left", || scene.servers().is_empty().then_some(()));
}

pub(super) fn quota_reached(scene: &mut Scene) {
    // A capacity above the quota leaves it to Nova to say no.
    scene.set_quota(json!({ "cores": 1 }));
    scene.restart_with("capacity.cpu = 64");
    scene.run("first");
    scene.apply("second", Lab::VM);
    scene.await_message("second", "pending", "Quota exceeded for cores");
    assert_eq!(scene.servers().len(), 1);

    scene.shoal().remove("first");
    scene.shoal().wait("second", "running");
    scene.set_quota(json!({ "cores": 20 }));
}

pub(super) fn lost_reply(scene: &mut Scene) {
    let before = scene.relay.creates();
    scene.relay.lose_a_reply();
    scene.run("once");
    assert_eq!((scene.relay.creates() - before, scene.servers().len()), (1, 1));
}

pub(super) fn outage(scene: &mut Scene) {
    let id = scene.run("kept")["details"]["server_id"].take();
    scene.run("doomed");
    scene.relay.cut(true);
    scene.shoal().ok("delete vm doomed");
    scene.shoal().wait("kept", "unknown");
    assert_eq!((scene.shoal().list("vms").len(), scene.servers().len()), (2, 2));

    scene.relay.cut(false);
    scene.shoal().wait("kept", "running");
    scene.shoal().ok("wait vm doomed --for deleted --timeout 2m");
    assert_eq!(Vec::from_iter(scene.servers().iter().map(|one| &one["id"])), [&id]);
    scene.await_provider(true);
}

pub(super) fn tokens(scene: &mut Scene) {
    scene.run("steady");
    let token = scene.lab.login("shoal").token;
    eventually("the agent's token expires", || {
        let status = scene.shoal().json("get vm steady")["status"].take();
        assert_eq!(status["phase"], "running", "{status}");
        // Each look costs the lab a call.
        std::thread::sleep(std::time::Duration::from_secs(1));
        scene.lab.has_expired(&token).then_some(())
    });
    assert_has(scene.shoal().ok("logs steady"), "LAST LINE");

    // Setting a password, even the same, revokes the user's tokens.
    let login = scene.lab.login("shoal");
    let change = json!({ "user": { "password": "shoal-password" } });
    scene.lab.call(
        "admin",
        Service::Keystone,
        &format!("PATCH /v3/users/{}", login.user_id),
        change,
    );
    assert!(scene.lab.has_expired(&login.token));
    // Keystone revokes by the second, so one that is made just afterwards may go too.
    eventually("logins work", || {
        (!scene.lab.has_expired(&scene.lab.login("shoal").token)).then_some(())
    });
    assert_has(scene.shoal().ok("logs steady"), "LAST LINE");
}

pub(super) fn credentials(scene: &mut Scene) {
    scene.run("held");
    let user = scene.lab.login("shoal").user_id;
    let request = format!("POST /v3/users/{user}/application_credentials");
    let wish = json!({ "application_credential": { "name": "agent" } });
    let made: Value = scene.lab.call("shoal", Service::Keystone, &request, wish);
    let [id, secret] = ["id", "secret"].map(|key| text(&made["application_credential"][key]));
    let credential = |id: &str| {
        format!(
            "application_credential_id: '{id}', application_credential_secret: '{secret}', \
             project_name: shoal"
        )
    };
    for (wrong, cause) in [
        (PASSWORD.replace("shoal-password", "shoal-password-2"), "Keystone answered 401"),
        (credential("unknown"), "Keystone answered 404"),
        // The agent says so if a list has had the VM before, and otherwise the provider does.
        (PASSWORD.replace(": shoal", ": other"), "; put that back"),
    ] {
        scene.log_in_with(&wrong);
        // It steps the VM at once.
        scene.cluster.restart("ash");
        scene.await_message("held", "unknown", cause);
    }

    scene.log_in_with(&credential(&id));
    scene.restart_with("");
    scene.shoal().wait("held", "running");
    assert!(!scene.cluster["ash"].log().contains(&secret));
}

pub(super) fn error_with_power(scene: &mut Scene) {
    let id = text(&scene.run("hardy")["details"]["server_id"]);
    // It is what a failed live migration leaves.
    let reset = json!({ "os-resetState": { "state": "error" } });
    scene.nova("admin", &format!("POST /servers/{id}/action"), reset);
    scene.await_message(
        "hardy",
        "running",
        "the guest runs on, though Nova put the server in ERROR",
    );
    scene.shoal().ok("stop hardy");
    scene.shoal().wait("hardy", "stopped");
    assert_eq!(scene.servers()[0]["status"], "SHUTOFF");
}

pub(super) fn openrc(scene: &mut Scene) {
    let file = format!(
        "export OS_AUTH_URL=http://127.0.0.1:{}/v3\nexport OS_PROJECT_NAME=\"other\"\n\
         export OS_USERNAME=other\nread -sr TYPED\nexport OS_PASSWORD=$TYPED\n",
        scene.lab.port(Service::Keystone)
    );
    let (file, password) = (
        scene.cluster.write("openrc.sh", file),
        scene.cluster.write("password", "other-password\n"),
    );
    scene.restart_with(&format!(
        "[remotes.rc]\nplugin = 'openstack'\nallow.origins = ['http://127.0.0.1:*']\n\
         secrets = {{ openrc.file = '{file}', password.file = '{password}' }}\n"
    ));
    eventually("the remote is ready", || {
        scene.shoal().ok("describe host rc").contains("project other").then_some(())
    });
    scene.restart_with("");
}
