//! `${NAME}`.

use super::*;

fn with_owner(written: &str) -> String {
    edit(MICROVM, "owner: accounts", &format!("owner: {written}"))
}

#[test]
fn each_form_gives_its_text() {
    for (written, expected) in [
        ("${A}-${A}", "a-a"),
        ("${A:=b}", "a"),
        ("${UNSET:=b:c}", "b:c"),
        ("${EMPTY:-b}", "b"),
        ("x${EMPTY}", "x"),
        ("${UNSET:=${A}}", "a"),
        ("${A:=${UNSET}}", "a"),
        ("${UNSET:=\"b\"}", "b"),
        ("$${A} $A", "${A} $A"),
        ("${AGAIN}", "${A}"),
    ] {
        let variables = [("A", "a"), ("EMPTY", ""), ("AGAIN", "${A}")];
        let made = attempt(&[&with_owner(written)], &variables).unwrap().to_json();
        assert_eq!(made["vm"][0]["annotations"]["owner"], expected, "{written}");
    }
}

#[test]
fn all_that_are_unset_are_named_in_one_fault() {
    assert_eq!(
        attempt(&[CLUSTER, &with_owner("${OWNER}")], &[]).unwrap_err(),
        "1.yaml:5: metadata.name: the variables HANDS, OWNER, SITE are not set; export each, \
         or give it a default, as in ${NAME:=default}"
    );
}

#[test]
fn any_other_form_is_refused() {
    let deep = format!("{}x{}", "${B:=".repeat(50), "}".repeat(50));
    for written in ["${A%b}", "${}", "${A", "${1}", &deep] {
        assert_fails(&with_owner(written), "1.yaml:9: metadata.annotations.owner: cannot read");
    }
}

#[test]
fn a_value_stays_text() {
    let value = "a\"\n  labels: { b: c }\n---\nkind: [x] # '''";
    let conversion = attempt(&[&with_owner("${A}")], &[("A", value)]).unwrap();
    let mut expected = convert(MICROVM).entries()[0].value.clone();
    expected["annotations"]["owner"] = value.into();
    assert_eq!(conversion.entries()[0].value, expected);
}

#[test]
fn they_need_no_quotes_in_brackets_and_work_in_keys() {
    let text = edit(WORKER, "[east, west]", "[${A}]");
    let text = edit(&text, "duty: deck", "{ ${A}: ${B:=b}, data: x${A} }");
    let template = &attempt(&[&text], &[("A", "a")]).unwrap().to_json()["pool"][0]["template"];
    assert_eq!(template["options"]["openstack"]["availability_zone"], "a");
    assert_eq!([&template["labels"]["a"], &template["labels"]["data"]], ["b", "xa"]);
}

#[test]
fn a_guests_script_keeps_its_own_unless_it_is_just_one_variable() {
    let variables = [("HOME", "/home/me"), ("SCRIPT", "#!/bin/sh\n")];
    let conversion = attempt(&[MICROVM], &variables).unwrap();
    assert_eq!(conversion.to_json()["vm"][0]["user_data"], "#!/bin/sh\ntouch \"${HOME}/opened\"\n");
    assert_notes(&conversion, "spec.userdata: its ${…} are left for the guest");

    let text = format!("{}${{SCRIPT}}", MICROVM.split_once('|').unwrap().0);
    let made = attempt(&[&text], &variables).unwrap().to_json();
    assert_eq!(made["vm"][0]["user_data"], "#!/bin/sh\n");
}
