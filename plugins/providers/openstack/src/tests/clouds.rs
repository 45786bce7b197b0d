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

fn read(agent: &Agent, text: &str, settings: Value) -> Result<(String, Value)> {
    agent.secret("clouds", text);
    let cloud = Files::read()?.cloud(&agent.load(settings)?)?;
    Ok((cloud.tokens_url()?, cloud.login()?["auth"].take()))
}

fn login(auth: &str) -> Result<Value> {
    let text = format!("clouds:\n  a:\n    auth: {{ auth_url: 'https://id.example', {auth} }}");
    Ok(read(&Agent::new(), &text, json!({}))?.1)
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
    assert_eq!(read(&agent, &windows, json!({})).unwrap().1, auth);
    let south = read(&agent, DASHBOARD, json!({ "region": "south" })).unwrap().0;
    assert_eq!(south, "https://south.example/identity/v3/auth/tokens");
}

#[test]
fn a_password_is_sent_as_it_is_written() {
    for password in ["007", "1e5", "1.10", "0x1F", "True", "no", "a#b", "pässwörd"] {
        let auth = login(&format!("username: u, tenant-name: p, password: {password}")).unwrap();
        assert_eq!(auth["identity"]["password"]["user"]["password"], password);
        assert_eq!(auth["scope"]["project"], json!({ "name": "p", "domain": { "id": "default" } }));
    }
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
        ("", "nothing under `clouds:`"),
        ("clouds: { a: { profile: x, auth: { password: sesame } } }", "no `auth.auth_url`"),
        ("clouds: { a: { auth_type: v3oidcpassword, auth_url: x } }", "an `auth_type` that"),
    ] {
        let outcome = read(&Agent::new(), text, json!({}));
        assert!(!format!("{outcome:?}").contains("sesame"));
        assert_error(outcome, Error::TryAgain, cause);
    }
}
