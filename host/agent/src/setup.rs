//! `init` and `join`: making a directory a member's. Either is safe to run again, at any point.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Full};
use rcgen::KeyPair;
use shoal_cluster::{Database, Record, Write};
use shoal_model::api::Problem;
use shoal_model::ticket::JoinTicket;
use shoal_model::{Digest, Name};
use shoal_node::{JoinRequest, founding_records};
use shoal_os::files::{create_private_dir, open_private};

use crate::application::{Acceptance, Application};
use crate::config::{Identity, Settings, starter_config_text};
use crate::dir::{
    ADMIN_TOKEN, CA_CERT, CA_KEY, CONFIG, DATABASE, HALTED, JOINING_KEY, KEY, LOCAL_TOKEN, NAME,
};
use crate::pki::{Authority, digest_of_key, new_key, new_secret};
use crate::{Builtin, Choices, Client, Dir, protocol};

const JOIN_TIMEOUT: Duration = Duration::from_secs(15);
pub(crate) const TOKEN_PREFIX: &str = "shoal-";

/// What a directory is, after `init` or `join`.
#[derive(Debug)]
pub struct Enrolment {
    /// False if it already was.
    pub is_new: bool,
    pub name: Name,
    /// None if it is outbound only.
    pub address: Option<String>,
    pub cluster_id: String,
    pub providers: BTreeSet<Name>,
    /// Where the database of its earlier membership now is.
    pub set_aside: Option<PathBuf>,
}

/// A directory on its way to membership.
pub(crate) struct Applicant<'a> {
    dir: &'a Dir,
    pub(crate) settings: Settings,
    /// Plugins that its ledger begins with.
    pub(crate) code: Vec<Vec<u8>>,
    /// Written only on success, so that a failed try can be repeated with other flags.
    new_config: Option<String>,
}

impl<'a> Applicant<'a> {
    pub(crate) fn new(dir: &'a Dir, choices: &Choices, builtins: &[Builtin]) -> Result<Self> {
        let (settings, new_config) = if dir.config_path().exists() || dir.is_member() {
            let settings = Settings::load(dir)?;
            choices.check_against(&settings, &dir.config_path())?;
            (settings, None)
        } else {
            let text = starter_config_text(choices, builtins)?;
            (Settings::parse(dir, text.as_bytes())?, Some(text))
        };
        settings.check_plugins(dir, builtins)?;
        Ok(Self { dir, settings, code: Vec::new(), new_config })
    }

    /// Builds the request to join. The key is kept at once, so that a join whose reply was lost is
    /// known when it is repeated. An earlier member's key is never used again, since what it wrote
    /// is not known here.
    pub(crate) fn request(&self, replace: bool) -> Result<JoinRequest> {
        if !self.dir.join(JOINING_KEY).exists() {
            self.dir.write(JOINING_KEY, &new_key()?.serialize_pem())?;
        }
        let Settings { identity: Identity { name, .. }, address, hosts, .. } = &self.settings;
        let remotes =
            hosts.iter().filter(|host| host.remote).map(|host| host.name.clone()).collect();
        Ok(JoinRequest {
            name: name.clone(),
            key: digest_of_key(&read_key(self.dir, JOINING_KEY)?),
            address: address.clone(),
            remotes,
            replace,
        })
    }

    pub(crate) fn finish(&self, authority: &Authority, records: Vec<Record>) -> Result<Enrolment> {
        let dir = self.dir;
        if let Some(text) = &self.new_config {
            dir.write(CONFIG, text)?;
            let providers = self.settings.hosts.iter().flat_map(|host| &host.providers);
            providers
                .flat_map(|(_, config)| &config.image_dirs)
                .try_for_each(|folder| create_private_dir(folder))?;
        }
        let set_aside = dir.set_database_aside()?;
        dir.note_machine()?;
        dir.write(KEY, &dir.read(JOINING_KEY)?)?;
        dir.write(CA_CERT, &authority.cert_pem)?;
        dir.write(CA_KEY, &authority.key_pem)?;
        dir.write(NAME, &format!("{}\n", self.settings.identity.name))?;
        dir.write(LOCAL_TOKEN, &(new_secret(TOKEN_PREFIX)? + "\n"))?;
        let staged = dir.join("new.db");
        for leftover in [HALTED, "new.db-wal", "new.db-shm", "new.db"] {
            std::fs::remove_file(dir.join(leftover)).ok();
        }
        // SQLite gives its other files the mode of this one.
        open_private(&staged)?;
        let mut database = Database::create(&staged)?;
        database.commit(&[Write::of(records)])?;
        self.code.iter().try_for_each(|code| database.put_blob(code))?;
        database.empty_log()?;
        drop(database);
        std::fs::rename(staged, dir.join(DATABASE))?;
        std::fs::File::open(dir.root())?.sync_all()?;
        std::fs::remove_file(dir.join(JOINING_KEY))?;
        Ok(Enrolment { set_aside, ..self.enrolment(authority, true) })
    }

    fn enrolment(&self, authority: &Authority, is_new: bool) -> Enrolment {
        let Settings { identity: Identity { name, .. }, address, hosts, .. } = &self.settings;
        let providers = hosts
            .iter()
            .flat_map(|host| &host.providers)
            .map(|(_, config)| config.name.clone())
            .collect();
        Enrolment {
            is_new,
            name: name.clone(),
            address: address.clone(),
            cluster_id: authority.cluster_id(),
            providers,
            set_aside: None,
        }
    }
}

pub(crate) fn read_key(dir: &Dir, file: &str) -> Result<KeyPair> {
    KeyPair::from_pem(&dir.read(file)?)
        .with_context(|| format!("{} is damaged", dir.join(file).display()))
}

pub(crate) fn read_authority(dir: &Dir) -> Result<Authority> {
    Authority::from_pem(dir.read(CA_CERT)?, dir.read(CA_KEY)?)
}

/// Starts a new cluster with this directory as its first member.
pub fn init(dir: &Dir, choices: &Choices, builtins: &[Builtin]) -> Result<Enrolment> {
    let applicant = Applicant::new(dir, choices, builtins)?;
    let lock = dir.lock();
    if dir.is_member() {
        return Ok(applicant.enrolment(&read_authority(dir)?, false));
    }
    let _lock = lock?;
    ensure!(
        !dir.was_member(),
        "{} was a member of a cluster, and has lost its database. To found a new cluster, empty it \
         of all but {CONFIG}.\n{}",
        dir.root().display(),
        dir.how_to_rejoin()
    );
    ensure!(
        applicant.settings.address.is_some(),
        "a host that is outbound only cannot found a cluster, since no other could join it; run \
         `shoal init` on a host that others can dial, and then `shoal join --outbound-only` here"
    );
    let token = new_secret(TOKEN_PREFIX)?;
    dir.write(ADMIN_TOKEN, &format!("{token}\n"))?;
    let origin = getrandom::u64().map_err(anyhow::Error::msg)?.max(1);
    let admin = "admin".parse().map_err(anyhow::Error::msg)?;
    let records = founding_records(
        origin,
        &applicant.request(false)?,
        admin,
        &token,
        SystemTime::now().into(),
    );
    applicant.finish(&Authority::generate()?, records)
}

/// Makes this directory a member of the invitation's cluster. With `replace` it becomes a new one,
/// in place of the member that has its name, which may be the one that it was.
pub async fn join(
    dir: &Dir,
    invitation: &str,
    replace: bool,
    choices: &Choices,
    builtins: &[Builtin],
) -> Result<Enrolment> {
    let ticket: JoinTicket = invitation.parse().map_err(anyhow::Error::msg)?;
    let applicant = Applicant::new(dir, choices, builtins)?;
    let lock = dir.lock();
    if dir.is_member() {
        let authority = read_authority(dir)?;
        let path = dir.root().display();
        ensure!(
            authority.digest() == ticket.ca,
            "{path} belongs to another cluster; choose an empty directory with --dir"
        );
        if !replace {
            if let Ok(cause) = dir.read(HALTED) {
                bail!("{path} is no longer a member's: {}; give --replace", cause.trim());
            }
            return Ok(applicant.enrolment(&authority, false));
        }
    }
    let _lock = lock?;
    let member = applicant.request(replace)?;
    let receipt =
        Digest::of_parts(&[&read_key(dir, JOINING_KEY)?.serialize_der(), ticket.secret.as_bytes()])
            .hex();
    let application = Application {
        secret: ticket.secret.clone(),
        receipt,
        member,
        protocols: vec![protocol::SPOKEN],
    };
    let Acceptance { ca_cert, ca_key, welcome } = apply(&ticket, &application).await?;
    applicant.finish(&Authority::from_pem(ca_cert, ca_key)?, welcome.records)
}

/// Asks each of the invitation's agents until one decides.
async fn apply(ticket: &JoinTicket, application: &Application) -> Result<Acceptance> {
    let (client, mut failures) = (Client::new(crate::pinned::tls_config(ticket.ca)?), Vec::new());
    for address in &ticket.addresses {
        let request = http::Request::post(format!("https://{address}/api/v1/join"))
            .body(Full::from(serde_json::to_vec(application)?))?;
        let exchange = async {
            let (head, body) = client.send(request, JOIN_TIMEOUT).await?.into_parts();
            let body = tokio::time::timeout(JOIN_TIMEOUT, body.collect()).await??.to_bytes();
            anyhow::Ok(match head.status.is_success() {
                true => Ok(serde_json::from_slice(&body)?),
                false => Err(serde_json::from_slice::<Problem>(&body)?),
            })
        };
        match exchange.await {
            Ok(Ok(acceptance)) => return Ok(acceptance),
            Ok(Err(problem)) if problem.status < 429 => return Err(anyhow!(problem.detail)),
            Ok(Err(problem)) => failures.push(format!("{address}: {}", problem.detail)),
            Err(error) => failures.push(format!("{address}: {error}")),
        }
    }
    bail!(
        "no agent of the cluster answered ({}); check that one is running, and that this host can reach its port",
        failures.join("; ")
    )
}
