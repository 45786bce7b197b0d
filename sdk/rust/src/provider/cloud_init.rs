//! What cloud-init needs to make a VM's login, beside the user's own `user_data`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Error, Login, Result, Vm};
use crate::agent::secrets::Secret;

/// cloud-init takes any text for MIME that has this and a colon in its first 4,096 bytes.
const MIME_MARK: &str = "mime-version";

/// A VM's data for cloud-init. All of it is secret.
///
/// Where the back end has vendor-data, pass [`vendor_data`](Self::vendor_data) and
/// [`user_data`](Self::user_data). Where it has only user-data, pass [`combined`](Self::combined).
///
/// The login becomes the image's default user, so it survives a `users` list in `user_data`. Where
/// both set one key, `user_data` wins.
#[derive(Clone, Debug)]
pub struct CloudInit {
    login: Option<Secret>,
    user_data: Option<Secret>,
}

impl CloudInit {
    /// Reads the VM's `login` and `user_data`. Call it in `validate` too, since it may refuse them.
    pub fn new(vm: &Vm) -> Result<Self> {
        let login = vm.login()?.as_ref().map(cloud_config).transpose()?;
        Ok(Self { login: login.map(Secret::new), user_data: vm.user_data()? })
    }

    /// Whether the VM has neither.
    pub fn is_empty(&self) -> bool {
        self.login.is_none() && self.user_data.is_none()
    }

    /// Cloud-config that makes the login, with passwordless sudo, its keys and its password.
    /// After its first line it is JSON.
    pub fn vendor_data(&self) -> Option<&str> {
        self.login.as_ref().map(Secret::expose)
    }

    /// The user's own text, unchanged.
    pub fn user_data(&self) -> Option<&str> {
        self.user_data.as_ref().map(Secret::expose)
    }

    /// Both as one MIME multipart, or just the one that the VM has.
    pub fn combined(&self) -> Option<String> {
        match (self.vendor_data(), self.user_data()) {
            (Some(login), Some(own)) => Some(multipart(login, own)),
            (login, own) => login.or(own).map(str::to_owned),
        }
    }
}

fn cloud_config(login: &Login) -> Result<String> {
    let password = login.password.as_ref().map(Secret::expose);
    let mut config = json!({ "user": {
        "name": login.username,
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "lock_passwd": password.is_none(),
    } });
    // cloud-init's schema refuses an empty list.
    if !login.keys().is_empty() {
        config["user"]["ssh_authorized_keys"] = login.keys().into();
    }
    if let Some(password) = password {
        // It goes to chpasswd, which would read a second line as another account.
        if password.contains(['\n', '\r', '\0']) {
            let why = "cloud-init cannot set one with a line break or a NUL; remove it";
            return Err(Error::invalid("login.password", why));
        }
        config["user"]["plain_text_passwd"] = password.into();
        config["ssh_pwauth"] = true.into();
    }
    Ok(format!("#cloud-config\n{}\n", as_yaml(&config.to_string())))
}

/// JSON is YAML, but for a few characters that YAML refuses or folds unless they are escaped.
fn as_yaml(json: &str) -> String {
    let mut yaml = String::new();
    for (at, c) in json.char_indices() {
        let before = &json.as_bytes()[at.saturating_sub(MIME_MARK.len())..at];
        if c.is_control()
            || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
            || (c == ':' && before.eq_ignore_ascii_case(MIME_MARK.as_bytes()))
        {
            yaml += &format!("\\u{:04x}", u32::from(c));
        } else {
            yaml.push(c);
        }
    }
    yaml
}

fn multipart(login: &str, own: &str) -> String {
    let head = own.chars().take(4096).collect::<String>().to_ascii_lowercase();
    let is_mime = !own.starts_with('#') && head.contains(&format!("{MIME_MARK}:"));
    // Given `text/plain`, cloud-init tells a part's kind from its first line.
    let own = if is_mime { own.to_owned() } else { part("text/plain", own) };
    let login = part("text/cloud-config", login);
    let (mut boundary, mut tries) = ("shoal-0-part".to_owned(), 0);
    while own.contains(&boundary) {
        tries += 1;
        boundary = format!("shoal-{tries}-part");
    }
    format!(
        "Content-Type: multipart/mixed; boundary=\"{boundary}\"\nMIME-Version: 1.0\n\n\
         --{boundary}\n{login}\n--{boundary}\n{own}\n--{boundary}--\n"
    )
}

/// In base64, since cloud-init garbles any other part that is not ASCII.
fn part(kind: &str, text: &str) -> String {
    let lines: Vec<_> =
        text.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!(
        "Content-Type: {kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{}",
        lines.join("\n")
    )
}
