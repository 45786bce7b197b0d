//! What cloud-init needs to make a VM's login, beside the user's own `user_data`.

mod login;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Login, Result, Vm};
use crate::agent::secrets::Secret;

/// cloud-init takes any text for MIME that has this and a colon in its first 4,096 bytes.
const MIME_MARK: &str = "mime-version";

/// A VM's data for cloud-init. All of it is secret.
///
/// Where the back end has vendor-data, pass [`vendor_archive`](Self::vendor_archive) and
/// [`user_data`](Self::user_data). Where it has only user-data, pass [`combined`](Self::combined).
///
/// The login becomes the image's default user, so it survives a `users` list in `user_data`. Where
/// both set one key, `user_data` wins.
#[derive(Clone, Debug)]
pub struct CloudInit {
    login: Option<Login>,
    login_config: Option<Secret>,
    user_data: Option<Secret>,
    boothooks: Vec<String>,
}

impl CloudInit {
    /// Reads the VM's `login` and `user_data`. Call it in `validate` too, since it may refuse them.
    pub fn new(vm: &Vm) -> Result<Self> {
        let login = vm.login()?;
        login.iter().try_for_each(|login| login::check(vm, login))?;
        let login_config = login.as_ref().map(|it| Secret::new(cloud_config(&login::config(it))));
        Ok(Self { login, login_config, user_data: vm.user_data()?, boothooks: Vec::new() })
    }

    /// Adds a script of the provider's own to the archive, to run early in each boot. Unlike a
    /// `bootcmd`, it is not replaced by one in `user_data`.
    #[must_use]
    pub fn boothook(mut self, script: impl Into<String>) -> Self {
        self.boothooks.push(script.into());
        self
    }

    /// Whether the VM has neither.
    pub fn is_empty(&self) -> bool {
        self.login.is_none() && self.user_data.is_none()
    }

    /// All that makes the login, with its keys, its password, and root through sudo or doas.
    /// It is a cloud-config archive, and after its first line it is JSON.
    pub fn vendor_archive(&self) -> Option<String> {
        self.vendor_archive_with(None)
    }

    /// The same, with cloud-config of the provider's own, such as `mounts`.
    pub fn vendor_archive_with(&self, config: Option<&Value>) -> Option<String> {
        let configs = self.vendor_data().map(str::to_owned).into_iter();
        let configs = configs.chain(config.map(cloud_config));
        let entries = configs.map(|text| json!({ "type": "text/cloud-config", "content": text }));
        let hook = |text| json!({ "type": "text/cloud-boothook", "content": text });
        let entries = entries.chain(self.boothooks.iter().map(hook));
        let entries = Vec::from_iter(entries.chain(self.login.iter().flat_map(login::scripts)));
        (!entries.is_empty())
            .then(|| format!("#cloud-config-archive\n{}\n", as_yaml(&json!(entries).to_string())))
    }

    /// Only the cloud-config of [`vendor_archive`](Self::vendor_archive), without the scripts that
    /// some images need, such as Alpine's. After its first line it is JSON.
    pub fn vendor_data(&self) -> Option<&str> {
        self.login_config.as_ref().map(Secret::expose)
    }

    /// The user's own text, unchanged.
    pub fn user_data(&self) -> Option<&str> {
        self.user_data.as_ref().map(Secret::expose)
    }

    /// The archive and the user's text as one MIME multipart, or just the one that the VM has.
    pub fn combined(&self) -> Option<String> {
        match (self.vendor_archive(), self.user_data()) {
            (Some(login), Some(own)) => Some(multipart(&login, own)),
            (login, own) => login.or(own.map(str::to_owned)),
        }
    }
}

fn cloud_config(config: &Value) -> String {
    format!("#cloud-config\n{}\n", as_yaml(&config.to_string()))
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
    let login = part("text/cloud-config-archive", login);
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
