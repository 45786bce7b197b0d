//! Manifests as people write and save them.
#![expect(clippy::unwrap_used)]

use std::time::Duration;

use serde_json::{Value, json};
use shoal_model::manifest::Manifest;
use shoal_model::{Memory, Size, parse_duration};

const TOML: &str = r#"
[[vm]]
name = "builder"
cpu = 2
memory = "8 GB"
labels = { team = "no" }
options.qemu = { isolated = true }
"#;
const YAML: &str = "
vm:
  - name: builder
    cpu: '2'
    memory: 8192
    power: ' Running'
    labels: {team: no}
    options:
      qemu: {isolated: true}
";
const JSON: &str = r#"{"vm": [
	{"name": "builder", "cpu": 2.0, "memory": "8gi", "labels": {"team": "no"},
	 "options": {"qemu": {"isolated": true}}}
]}"#;

fn read(file: &str, bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let manifest = Manifest::parse(file, bytes.as_ref()).unwrap();
    manifest.entries().iter().map(|entry| entry.value.clone()).collect()
}

fn read_faults(file: &str, text: &str) -> String {
    let faults = Manifest::parse(file, text.as_bytes()).unwrap_err();
    faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
}

#[test]
fn every_format_and_encoding_reads_the_same() {
    let expected = [json!({
        "name": "builder", "cpu": 2, "memory": "8GiB", "labels": {"team": "no"},
        "options": {"qemu": {"isolated": true}}, "priority": 0, "power": "running",
        "on_host_lost": "wait",
    })];
    for (file, text) in [("a.toml", TOML), ("a.YML", YAML), ("a.json", JSON)] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(file, text), expected);
        assert_eq!(read("standard input", text), expected);
        assert_eq!(read(file, &windows), expected);
        assert_eq!(read(file, utf16), expected);
        assert_eq!(read(file, text.replace('\n', "\r")), expected);
    }
}

#[test]
fn a_fault_gives_its_file_line_and_key_in_every_format() {
    let tail = "vm[0].memroy: unknown key; did you mean `memory`?";
    for (file, text, line) in [("a.toml", TOML, 5), ("a.yaml", YAML, 5), ("a.json", JSON, 2)] {
        assert_eq!(
            read_faults(file, &text.replace("memory", "memroy")),
            format!("{file}:{line}: {tail}")
        );
    }
}

#[test]
fn each_faulty_entry_is_reported_at_once() {
    let text =
        "vm:\n- name: a\n  cpu: 0\n---\n---\nvm:\n- name: b\n- name: b\n- name: c\n  disk: 20\n";
    assert_eq!(
        read_faults("a.yaml", text),
        "a.yaml:3: vm[0].cpu: must be above 0; leave it out for the default\n\
         a.yaml:8: vm[1].name: an earlier VM is named b too; rename one\n\
         a.yaml:10: vm[2].disk: 20 needs a unit, as in \"20GiB\""
    );
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_cause() {
    for (file, text, expected) in [
        ("a.toml", "", "a.toml: it has nothing to apply"),
        ("a.toml", "[[vm]]\nname = \"a", "a.toml:2: this is not valid TOML"),
        ("a.toml", "[[vms]]\nname = 'a'", "a.toml:1: vms: unknown key; did you mean `vm`?"),
        ("a.toml", "[vm]\nname = 'a'", "a.toml:1: vm: expected a list"),
        ("a.toml", "\n[[vm]]\ncpu = 1", "a.toml:2: vm[0]: the key `name` is missing"),
        ("a.toml", "[[vm]]\nname = '../a'", "a.toml:2: vm[0].name: \"../a\" is not a valid name"),
        ("a.toml", "[[vm]]\nname = 'a'\ncpu = nan", "a.toml:3: vm[0].cpu: \"NaN\" is not a whole"),
        ("a.toml", "[[vm]]\nname = 'a'\ncpu = 1.5", "a.toml:3: vm[0].cpu: \"1.5\" is not a whole"),
        (
            "a.toml",
            "[[vm]]\nname = 'a'\nresources.cpu = 1",
            "a.toml:3: vm[0].resources.cpu: is not a custom",
        ),
        (
            "a.yaml",
            "vm:\n- name: a\n  labels: {v: 1.10}",
            "a.yaml:3: vm[0].labels.v: expected text",
        ),
        ("a.yaml", "vm:\n- name: a\n  name: b", "a.yaml:3: this is not valid YAML"),
        (
            "a.yaml",
            "vm:\n- name: a\n  user_data: !include b",
            "a.yaml:3: shoal does not know the tag",
        ),
        ("a.yaml", "items: [{name: a}]\nvm: [{name: b}]", "a.yaml:2: vm: cannot stand beside"),
        ("a.yaml", "vm: [{name: a, login: [b, c]}]", "a.yaml:1: vm[0].login: expected keys and"),
        ("a.yaml", "vm: [{name: a, requires: {b: 'c '}}]", "a.yaml:1: vm[0].requires.b: begins or"),
        (
            "a.yaml",
            "vm: [{name: a, resources: {CPU: 1}}]",
            "a.yaml:1: vm[0].resources.CPU: is not a",
        ),
        ("a.yaml", "vm: [{name: a, ttl: 3600}]", "a.yaml:1: vm[0].ttl: \"3600\" is not a duration"),
        ("a.yaml", "vm:\n- [a]", "a.yaml:2: vm[0]: expected keys and values"),
        (
            "a.json",
            "{\"vm\": [],\n\"vm\": []}",
            "a.json:2: this is not valid JSON: the key \"vm\" is given twice",
        ),
    ] {
        let found = read_faults(file, text);
        assert!(found.starts_with(expected), "{text:?} gave {found}");
    }
}

#[test]
fn yaml_anchors_work_and_cannot_multiply_without_bound() {
    let specs = read("a.yaml", "vm:\n- &base {name: a, cpu: 3}\n- <<: *base\n  name: b\n");
    assert_eq!((&specs[1]["name"], &specs[1]["cpu"]), (&json!("b"), &json!(3)));

    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(9));
    let bomb = "k0: &k0 [x]\n".to_owned() + &(1..12).map(level).collect::<String>();
    assert!(read_faults("a.yaml", &bomb).contains("with its aliases written out"));
}

#[test]
fn long_yaml_may_use_one_anchor_and_many_documents() {
    let copies = String::from_iter((0..2000).map(|n| format!("- {{<<: *a, name: v{n}}}\n")));
    assert_eq!(read("a.yaml", format!("vm:\n- &a {{name: a, cpu: 1}}\n{copies}")).len(), 2001);
    let documents = (0..2000).map(|n| format!("---\nvm: [{{name: v{n}}}]\n"));
    assert_eq!(read("a.yaml", String::from_iter(documents)).len(), 2000);
}

#[test]
fn quotes_case_spaces_and_empty_sections_make_no_difference() {
    let plain = read("a.toml", "vm = [{ name = 'a', image = 'b', control_plane = true }]");
    for text in [
        "vm: [{name: a, image: ' b ', control_plane: 'True'}]\npool:\n",
        "{vm: [{kind: VM, name: a, image: b, control_plane: true}]}",
        "kind: Vm\nname: a\nimage: b\ncontrol_plane: true",
    ] {
        assert_eq!(read("standard input", text), plain, "{text}");
    }
}

#[test]
fn a_script_from_windows_loses_its_mark_and_its_carriage_returns() {
    for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
        let script = format!("\u{feff}#!/bin/sh{ending}echo hi{ending}");
        let vms = json!({ "vm": [
            { "name": "a", "startup": { "script": script }, "user_data": script },
            { "name": "b", "startup": { "script_file": "b.sh" }, "user_data": "\u{feff}#ps1\r\n" },
        ]});
        let file = |_: &str| Ok(script.clone().into_bytes());
        let manifest = Manifest::parse_with("a.json", vms.to_string().as_bytes(), file).unwrap();
        let [a, b] = [0, 1].map(|at| &manifest.entries()[at].value);
        for text in [&a["startup"]["script"], &a["user_data"], &b["startup"]["script"]] {
            assert_eq!(text, "#!/bin/sh\necho hi\n", "{ending:?}");
        }
        assert_eq!(b["user_data"], "#ps1\r\n");
    }
}

#[test]
fn each_limit_is_named_when_it_is_passed() {
    let vm = |keys: String| format!("[[vm]]\nname = 'a'\n{keys}");
    let pool = |name| format!("{{ name = '{name}', replicas = 6000, template = {{}} }}");
    for (text, expected) in [
        (
            vm(format!("user_data = '{}'", "x".repeat(300_000))),
            "user_data: a VM's entry may be 256KiB",
        ),
        (vm(format!("host_dirs = [{}]", "{ name = 'a', path = '/' },".repeat(65))), "64 entries"),
        (vm(format!("options.x.a = [{}]", "{},".repeat(270_000))), "over 262144 tables and lists"),
        (
            format!("task = [{{ name = 't', host = 'h', pool = [{}, {}] }}]", pool("a"), pool("b")),
            "10000 replicas together",
        ),
        (format!("vm: {}{}", "[".repeat(100), "]".repeat(100)), "nested 64 deep"),
    ] {
        let found = read_faults("standard input", &text);
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn sizes_and_durations_read_as_written() {
    for (text, mib) in [
        ("8GiB", 8192),
        ("1.5Gi", 1536),
        ("8G", 8192),
        (" 8 gb ", 8192),
        ("2048KiB", 2),
        ("1T", 1 << 20),
    ] {
        assert_eq!(text.parse(), Ok(Size { mib }));
    }
    assert_eq!("512".parse(), Ok(Memory(Size { mib: 512 })));
    for text in ["", "GiB", "-1G", "1e3G", "8 gigs", "1,5G", "100KiB", "99999999999P"] {
        assert!(text.parse::<Size>().unwrap_err().contains(text), "{text}");
    }
    for (text, seconds) in [("90s", 90), ("1h 30m", 5400), ("7D", 604_800), ("1500ms", 1)] {
        assert_eq!(parse_duration(text).map(|time| time.as_secs()), Ok(seconds));
    }
    assert_eq!(parse_duration("0s"), Ok(Duration::ZERO));
    for text in ["5", "-1s", "1 month", "999999d"] {
        assert!(parse_duration(text).unwrap_err().contains("is not a duration"), "{text}");
    }
}

#[test]
fn every_choice_may_be_in_any_case() {
    let vm = "pull_policy: ALWAYS, restart: NEVER, on_host_lost: REPLACE, power: RUNNING, \
              startup: {script: a, then: DELETE}";
    let pool = format!(
        "replicas: 1, update: {{strategy: ON-FINISH}}, server_group: {{policy: AFFINITY}}, \
         template: {{{vm}}}"
    );
    let text = format!(
        "vm: [{{name: a, {vm}}}]\npool: [{{name: b, {pool}}}]\n\
         task: [{{name: c, host: h, vm: [{{name: d, restart: ALWAYS}}]}}]\n\
         offer: [{{name: e, cluster_id: f, accept: MANUAL}}]"
    );
    assert_eq!(read("a.yaml", &text), read("a.yaml", text.to_lowercase()));
}

#[test]
fn yaml_in_braces_may_follow_a_comment() {
    assert_eq!(read("standard input", "# ours\n{vm: [{name: a}]}")[0]["name"], "a");
}

#[test]
fn a_choice_may_join_its_parts_in_any_way() {
    for word in ["OnFailure", "on_failure"] {
        let text = format!("vm: [{{name: a, restart: {word}}}]");
        assert_eq!(read("a.yaml", text)[0]["restart"], "on-failure");
    }
}

#[test]
fn slips_are_named() {
    for (text, cause) in [
        ("vm: [{name: a, power: false}]", "power: expected one of running, stopped, not boolean"),
        ("pool:\n- name: a\n  replicas:\n  template: {}", "a.yaml:3: pool[0].replicas: is empty"),
        ("image: [{name: a, version: v, refs: {c: {idd: x}}}]", "refs.c.idd: unknown key"),
        ("vm: [{name: a, power: {stopped: null}}]", "power: expected one of running, stopped"),
        ("```yaml\nvm: []\n```", "line 1 is Markdown"),
        ("vm:\n- name:\u{a0}a\n  cpu: 1", "line 2 has a no-break space"),
    ] {
        let fault = read_faults("a.yaml", text);
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_missing_space_in_yaml_is_refused_and_a_known_key_may_be_blank() {
    let text = "task:\n- name: site\n  host: ash\n  vm:\n  - {name: db, image:debian}\n";
    let fault = Manifest::parse("a.yaml", text.as_bytes()).unwrap_err()[0].to_string();
    assert!(fault.starts_with("a.yaml:5: task[0].vm[0].image:debian: unknown key"), "{fault}");

    let read =
        |text: &str| Manifest::parse("a.yaml", text.as_bytes()).unwrap().entries()[0].value.clone();
    let blank =
        "pool:\n- name: ci\n  update:\n  template:\n    name:\n    power:\n    on_host_lost:\n";
    assert_eq!(read(blank), read("pool:\n- name: ci\n  template: {}\n"));
}

#[test]
fn entries_that_are_added_to_a_printed_list_under_any_key_are_refused() {
    let list = |more: &str| format!(r#"{{"items": [{{"name": "a"}}], "next": null, {more}}}"#);
    Manifest::parse("a.json", list(r#""caches": [{"host": "ash"}]"#).as_bytes()).unwrap();
    for more in [r#""pools": [{"name": "ci"}]"#, r#""pools": {"name": "ci"}"#] {
        let fault = Manifest::parse("a.json", list(more).as_bytes()).unwrap_err()[0].to_string();
        assert!(fault.contains("pools: cannot stand beside `items`"), "{fault}");
    }
}
