//! What holds for every kind: telling files, listing what is left, and placing faults.

use serde_json::{Value, json};
use shoal_convert::Foreign;
use shoal_model::document::{Document, Invalid};
use shoal_model::manifest::Manifest;

use super::*;

const ALL: [&str; 5] = [MICROVM, CLUSTER, WORKER, TASK, OFFER];

fn documents(text: &str) -> Vec<Value> {
    Document::parse("a.yaml", text.as_bytes()).unwrap().values().to_vec()
}

/// The JSON pointer of each table in a value.
fn tables(value: &Value, at: &str) -> Vec<String> {
    let items = value.as_array().into_iter().flatten().enumerate();
    let items = items.map(|(index, item)| (index.to_string(), item));
    let entries = value.as_object().into_iter().flatten();
    let entries = entries.map(|(key, item)| (key.replace('/', "~1"), item));
    let below = items.chain(entries).flat_map(|(key, item)| tables(item, &format!("{at}/{key}")));
    below.chain(value.is_object().then(|| at.to_owned())).collect()
}

#[test]
fn both_printed_forms_are_manifests_with_the_entries_that_apply_takes() {
    let conversion = attempt(&ALL, &SITE).unwrap();
    let values = |entries: &[shoal_model::manifest::Entry]| {
        Vec::from_iter(entries.iter().map(|entry| entry.value.clone()))
    };
    assert_eq!(conversion.entries().len(), 10);
    for printed in [conversion.to_toml(), conversion.to_json().to_string()] {
        let read = Manifest::parse("standard input", printed.as_bytes()).unwrap();
        assert_eq!(values(read.entries()), values(conversion.entries()));
    }
}

#[test]
fn a_key_added_anywhere_is_converted_or_listed() {
    for text in ALL {
        let whole = Value::from(documents(text));
        for pointer in tables(&whole, "") {
            let mut changed = whole.clone();
            changed.pointer_mut(&pointer).unwrap()["stray"] = "7".into();
            let conversion = convert(&changed.to_string());
            let (notes, printed) = (conversion.notes().join("\n"), conversion.to_toml());
            // Or else it is in something that is listed whole.
            let whole_parts = [
                "/stringData",
                "/kubeadmConfigSpec",
                "/status",
                "/serverGroupDependencies/0",
                "/resources/0/spec/host",
                "/resources/3",
                "/resources/3/metadata",
            ];
            let is_in_secret = text == CLUSTER && pointer.starts_with("/1");
            let is_covered = is_in_secret || whole_parts.iter().any(|end| pointer.ends_with(end));
            assert!(
                notes.contains("stray") || printed.contains("stray") || is_covered,
                "{pointer}"
            );
        }
    }
}

#[test]
fn what_is_left_is_listed_by_path_and_what_is_empty_is_not() {
    let text = edit(MICROVM, "      mountPoint", "      colour: red\n      mountPoint")
        + "  initrd: none\n  providerID: ''\nstatus: { conditions: [] }\n\
           ---\n{ apiVersion: v1, kind: Service, metadata: { name: door } }";
    assert_eq!(
        convert(&text).notes()[2..],
        [
            "1.yaml: Microvm ledger: left out, with no meaning in shoal: \
             metadata.namespace, spec.initrd, spec.volumes[0].colour",
            "1.yaml: Service door: not converted: it has no meaning in shoal",
        ]
    );
}

#[test]
fn a_list_and_several_files_are_the_same_as_many_documents() {
    let expected = manifest(CLUSTER);
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": documents(CLUSTER) });
    assert_eq!(manifest(&list.to_string()), expected);
    let files = Vec::from_iter(CLUSTER.split("---\n"));
    assert_eq!(attempt(&files, &SITE).unwrap().to_json(), expected);
    let broken = edit(&list.to_string(), "1536", "\"lots\"");
    assert_fails(&broken, "items[4].spec.template.spec.memoryMb: \"lots\" is not a whole number");
}

#[test]
fn files_as_windows_saves_them_give_the_same() {
    let text = format!("\u{feff}{}", MICROVM.replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        let file = Foreign::parse("standard input", &bytes).unwrap();
        assert_eq!(
            shoal_convert::convert(&[file], true, |_| None).unwrap().to_json(),
            manifest(MICROVM)
        );
    }
}

#[test]
fn shoals_own_entries_are_never_taken_or_dropped() {
    for own in ["vm: [{ name: a }]", "{ kind: vm, name: a }", "items: [{ kind: vm, name: a }]", ""]
    {
        assert_fails(own, "give a manifest of shoal's own to `shoal apply`");
    }
    assert_fails(&format!("{OFFER}---\nvm: [{{ name: a }}]"), "1.yaml:29: it has no `apiVersion`");
}

#[test]
fn a_file_with_nothing_that_converts_is_told_what_does() {
    assert_fails(
        "{ apiVersion: v1, kind: Pod, metadata: { name: a } }",
        "Pod a: not converted: it has no meaning in shoal\nnothing was converted; the kinds that",
    );
}

#[test]
fn a_kind_that_is_written_wrongly_is_not_passed_over() {
    for written in ["kind: MICROVMCLUSTER", "kind: MicrovmCluster."] {
        let text = edit(CLUSTER, "kind: MicrovmCluster", written);
        assert_fails(&text, "1.yaml:3: kind: unknown kind; did you mean `MicrovmCluster`?");
    }
}

#[test]
fn what_shoal_refuses_is_laid_on_the_field_that_it_came_from() {
    let text = format!("---\n# empty\n---\n{}", edit(MICROVM, "user: clerk", "user: head clerk"));
    assert_fails(
        &text,
        "1.yaml:43: spec.sshPublicKeys[0].user: as vm.login.username: use up to 32 of \
         A-Z a-z 0-9 . _ - (in Microvm ledger)",
    );
    let twice = attempt(&[MICROVM, MICROVM], &[]).unwrap_err();
    assert_has(&twice, "2.yaml:4: metadata.name: as vm.name: an earlier VM is named ledger too");
}

#[test]
fn so_is_what_the_cluster_refuses() {
    let conversion = attempt(&[OFFER, MICROVM], &[]).unwrap();
    for path in [&["interfaces", "1", "mac"][..], &["interfaces[1]", "mac"]] {
        let fault = Invalid::at(path.iter().copied(), "taken").under(&["options", "flintlock"]);
        assert_eq!(
            conversion.blame(&conversion.entries()[0], fault).to_string(),
            "2.yaml:37: spec.networkInterfaces[1].guestMac: \
             as vm.options.flintlock.interfaces[1].mac: taken (in Microvm ledger)"
        );
    }
}

#[test]
fn each_objects_fault_is_reported_at_once() {
    let files = [&*edit(MICROVM, "vcpu:", "vcpus:"), &edit(OFFER, "20G", "20GB")];
    assert_eq!(
        attempt(&files, &[]).unwrap_err(),
        "1.yaml:10: spec.vcpu: is missing or empty; add it (in Microvm ledger)\n\
         2.yaml:10: spec.resourceQuota.hard.memory: \"20GB\" is not a quantity; \
         write it like 4, 500m or 8Gi (in ResourceOffer surplus)"
    );
}
