use super::*;
use crate::clouds::Files;

const DASHBOARD: &str = r#"# Downloaded from the dashboard.
clouds:
  openstack:
    auth:
      auth_url: https://id.example:5000
      username: "ann"
      project_id: 0123456789012345678901234567890e
      project_name: "ci"
      user_domain_name: "Corp"
    regions:
    - north
    - name: south
      values: { auth: { auth_url: "https://south.example/identity/v3/" } }
    interface: "public"
    identity_api_version: 3
"#;

fn read(agent: &Agent, text: impl Into<Vec<u8>>, settings: Value) -> Result<(String, Value)> {
    agent.secret("clouds", text);
    let cloud = Files::read()?.cloud(&agent.load(settings)?)?;
    Ok((cloud.tokens_url()?, cloud.login()?["auth"].take()))
}

fn login(auth: &str) -> Result<Value> {
    let text = format!("clouds:\n  a:\n    auth: {{ auth_url: 'https://id.example', {auth} }}");
    Ok(read(&Agent::new(), text, json!({}))?.1)
}

#[test]
fn the_dashboards_file_takes_its_password_from_secure_yaml() {
    let agent = Agent::new();
    assert_error(read(&agent, DASHBOARD, json!({})), Error::TryAgain, "has no `auth.password`");

    agent.secret("secure", "clouds: { openstack: { auth: { password: sesame } } }");
    let (url, auth) = read(&agent, DASHBOARD, json!({})).unwrap();
    assert_eq!(url, "https://id.example:5000/v3/auth/tokens");
    let user = json!({ "name": "ann", "domain": { "name": "Corp" }, "password": "sesame" });
    assert_eq!(auth["identity"]["password"]["user"], user);
    assert_eq!(auth["scope"], json!({ "project": { "id": "0123456789012345678901234567890e" } }));

    let windows = format!("\u{feff}{}", DASHBOARD.replace('\n', "\r\n"));
    assert_eq!(read(&agent, windows, json!({})).unwrap().1, auth);
    let south = read(&agent, DASHBOARD, json!({ "region": "south" })).unwrap().0;
    assert_eq!(south, "https://south.example/identity/v3/auth/tokens");
}

#[test]
fn a_password_is_sent_as_it_is_written() {
    let numbers = ["007", "1e5", "1.10", "0x1F", "1_000", "+1", ".nan", "1e999", &"9".repeat(30)];
    for password in numbers.into_iter().chain(["True", "no", "a#b", "pässwörd"]) {
        for keys in [
            format!("password: {password}"),
            format!("first: &secret {password}, password: *secret"),
            format!("<<: {{ password: {password} }}"),
        ] {
            let auth = login(&format!("username: ü, tenant-name: p, {keys}")).unwrap();
            assert_eq!(auth["identity"]["password"]["user"]["password"], password);
            let project = json!({ "name": "p", "domain": { "id": "default" } });
            assert_eq!(auth["scope"]["project"], project);
        }
    }
}

#[test]
fn the_quotes_around_a_tagged_number_are_not_part_of_it() {
    let auth = login("username: u, password: x, project_id: !!int '42'").unwrap();
    assert_eq!(auth["scope"]["project"]["id"], "42");
}

#[test]
fn an_application_credential_asks_for_no_scope() {
    let secret = "application_credential_secret: s, project_name: p";
    let by_id = login(&format!("application_credential_id: c1, {secret}")).unwrap();
    assert_eq!(by_id["identity"]["application_credential"], json!({ "id": "c1", "secret": "s" }));
    assert_eq!(by_id.get("scope"), None);

    let by_name = login(&format!("application_credential_name: n, user_id: u1, {secret}")).unwrap();
    let expected = json!({ "name": "n", "user": { "id": "u1" }, "secret": "s" });
    assert_eq!(by_name["identity"]["application_credential"], expected);
}

#[test]
fn anchors_and_merges_are_followed() {
    let text = "
common: &common { auth_url: 'https://id.example/v3', username: ann, password: x, project_name: a }
clouds:
  dev: { auth: *common }
  prod: { auth: { project_name: b, <<: *common, domain_name: Corp } }";
    let agent = Agent::new();
    let auth = read(&agent, text, json!({ "cloud": "prod" })).unwrap().1;
    assert_eq!(auth["scope"]["project"], json!({ "name": "b", "domain": { "name": "Corp" } }));
    assert_error(
        read(&agent, text, json!({})),
        Error::TryAgain,
        "settings.cloud to one of dev, prod",
    );
    assert_error(
        read(&agent, text, json!({ "cloud": "prd" })),
        Error::TryAgain,
        "it has dev, prod",
    );
}

#[test]
fn a_mistake_is_named_and_nothing_is_quoted() {
    for (text, cause) in [
        ("clouds:\n  a:\n    auth:\n      password: @sesame", "at line 4, column 17"),
        ("clouds:\n  a:\n    auth:\n      password: *sesame", "at line 4"),
        ("export OS_PASSWORD=sesame", "nothing under `clouds:`"),
        ("clouds:\n\ta: sesame", "indent evenly with spaces"),
        ("password: !sesame", "has a YAML tag at line"),
        ("password: !sesame x", "has a YAML tag at line 1"),
        ("a: { <<: sesame }", "merges what is not a mapping at line 1"),
        ("password: sesame\npassword: other", "repeats a key with another value at line 2"),
        ("clouds: { a: {} }\n---\nclouds: { b: {} }", "a second document at line 3"),
        ("clouds: { a: { auth_url: x, user_id: u, password: [sesame] } }", "not text; quote it"),
        ("clouds: { a: { auth_url: x, user_id: u, password: NULL } }", "no `auth.password`"),
        ("clouds: { a: { auth_url: 'https://{region_name}.example' } }", "set settings.region"),
        ("---\n# later\n...\n---\n", "nothing under `clouds:`"),
        ("", "nothing under `clouds:`"),
        ("clouds: { a: { profile: x, auth: { password: sesame } } }", "no `auth.auth_url`"),
        ("clouds: { a: { auth_type: v3oidcpassword, auth_url: x } }", "an `auth_type` that"),
    ] {
        let outcome = read(&Agent::new(), text, json!({}));
        assert!(!format!("{outcome:?}").contains("sesame"));
        assert_error(outcome, Error::TryAgain, cause);
    }
}

const PLAIN: &str = "clouds:
  a:
    auth_type: password
    auth:
      auth_url: https://id.example/v3
      username: änn
      password: ' sesame '
      project_id: 0042
";

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let typed = [
        PLAIN.replace('\n', " \t\n\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace("0042", "\"0042\""),
        PLAIN.replace("0042", "!!str 0042"),
        PLAIN.replace("0042", "0042\n      project_id: '0042'"),
        PLAIN.replace("änn", "' änn\u{a0}'"),
        PLAIN.replace("username:", "username :"),
        PLAIN.replace(": password", ": V3Password").replace("/v3", "/V3/"),
        format!("---\n# nothing\n---\n{PLAIN}...\n---\n"),
    ];
    let saved =
        [utf16(&windows, u16::to_le_bytes), utf16(&windows, u16::to_be_bytes), windows.into()];
    let user = json!({ "name": "änn", "domain": { "id": "default" }, "password": " sesame " });
    let auth = json!({
        "identity": { "methods": ["password"], "password": { "user": user } },
        "scope": { "project": { "id": "0042" } },
    });
    for (index, file) in typed.map(Vec::from).into_iter().chain(saved).enumerate() {
        let agent = Agent::new();
        agent.secret("secure", utf16("\u{feff}\r\n", u16::to_le_bytes));
        assert_eq!(read(&agent, file, json!({})), Ok((KEYSTONE.into(), auth.clone())), "{index}");
    }
}

#[test]
fn an_encoding_is_never_guessed() {
    for file in [utf16(CLOUDS, u16::to_le_bytes), b"password: \xe4".into(), b"\xff\xfea".into()] {
        assert_error(read(&Agent::new(), file, json!({})), Error::TryAgain, "save it as UTF-8");
    }
}

#[test]
fn a_file_that_would_exhaust_memory_or_the_stack_is_refused() {
    let chain = |link: fn(String) -> String| {
        let lines = (1..60).map(|n| format!("k{n}: &a{n} {}\n", link(format!("*a{}", n - 1))));
        format!("k0: &a0 {{ x: y }}\n{}", String::from_iter(lines))
    };
    for (text, cause) in [
        (chain(|last| format!("[{}]", vec![last; 9].join(", "))), "too large through its aliases"),
        (chain(|last| format!("{{ <<: {last}, x: {last}, y: {last} }}")), "too large"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(9999), "*a,".repeat(9999)), "too large"),
        (chain(|last| format!("[{last}]")), "nested too deeply"),
        ("- ".repeat(100_000), "nested too deeply"),
        ("a: &a [*a]".into(), "not valid YAML"),
    ] {
        assert_error(read(&Agent::new(), text, json!({})), Error::TryAgain, cause);
    }
}

#[test]
fn the_region_fills_its_blank_in_a_url() {
    for region in ["region_name: 'n, s'", "region_name: [n, s]", "regions: [' n', s]"] {
        let text = PLAIN.replace("id.example", "{region_name}.example") + "    " + region;
        let url = read(&Agent::new(), text, json!({})).unwrap().0;
        assert_eq!(url, "https://n.example/v3/auth/tokens");
    }
}

fn read_openrc(text: &str) -> Result<Value> {
    let agent = Agent::new();
    agent.secret("openrc", text);
    Ok(Files::read()?.cloud(&agent.load(json!({}))?)?.login()?["auth"].take())
}

#[test]
fn an_openrc_file_is_read_as_a_shell_would_or_refused() {
    let head = "#!/usr/bin/env bash\r\n# It's for ci.\r\nexport OS_TENANT_ID=old\r\n\
        export OS_PROJECT_NAME=ci # ours\r\nunset OS_TENANT_ID\r\n  OS_USERNAME=\"ann\";\r\n\
        if [ -z \"$OS_REGION_NAME\" ]; then unset OS_REGION_NAME; fi\r\nexport OS_CACERT=$HOME/ca\r\n";
    for (written, meant) in [
        ("'a$b `c` #d'", "a$b `c` #d"),
        (r#""a\$b\"c\d""#, r#"a$b"c\d"#),
        (r"'it'\''s'\ x#y", "it's x#y"),
    ] {
        let auth = read_openrc(&format!("{head}export OS_PASSWORD={written}")).unwrap();
        let user = &auth["identity"]["password"]["user"];
        assert_eq!(
            [&user["name"], &user["password"], &auth["scope"]["project"]["name"]],
            ["ann", meant, "ci"]
        );
    }
    for (line, cause) in [
        (
            "export OS_PASSWORD=$OS_PASSWORD_INPUT",
            "has no OS_PASSWORD; the dashboard leaves it out",
        ),
        ("export OS_REGION_NAME=${REGION:-north}", "needs a shell to read line 9"),
        ("export OS_USERNAME=bob OS_PASSWORD=x", "needs a shell to read line 9"),
    ] {
        assert_error(read_openrc(&format!("{head}{line}")), Error::TryAgain, cause);
    }
}
