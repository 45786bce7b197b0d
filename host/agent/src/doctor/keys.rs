//! The CA, this agent's key, and who can read them.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::PublicKeyData;
use shoal_model::Timestamp;
use shoal_model::checkup::Check;

use crate::dir::{ADMIN_TOKEN, CA_CERT, CA_KEY, DATABASE, KEY, LOCAL_TOKEN};
use crate::setup::{read_authority, read_key};
use crate::{Dir, read_secret};

pub(super) const RESTART: &str = "restart the agent, which stops no VM";
const CERTIFICATES: &str = "certificates";
const NOTICE: Duration = Duration::from_secs(90 * 24 * 3600);

/// Checks the CA, the keys and the token, and who can read them. `expires_at` is of the certificate
/// that a running agent shows.
pub(super) fn check(dir: &Dir, expires_at: Option<SystemTime>) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut fault = |message: String, mend: String| {
        checks.push(Check::fault(CERTIFICATES, message, mend));
    };
    let life = read_ca_validity(dir).inspect_err(|error| {
        fault(format!("{error:#}"), format!("copy {CA_CERT} and {CA_KEY} from another member"));
    });
    if let Err(error) = read_key(dir, KEY) {
        fault(format!("{error:#}"), dir.how_to_rejoin());
    }
    if let Err(error) = read_secret(&dir.join(LOCAL_TOKEN)) {
        let mend = "put a new secret in that file, as from `openssl rand -hex 32`, and restart";
        fault(format!("{error:#}"), mend.into());
    }
    let is_open = |file: &&str| {
        dir.join(file).metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0)
    };
    let secrets = [CA_KEY, KEY, ADMIN_TOKEN, LOCAL_TOKEN, DATABASE];
    let open = Vec::from_iter(secrets.into_iter().filter(is_open)).join(" ");
    if !open.is_empty() {
        let mend = format!("in {}, run: chmod 600 {open}", dir.root().display());
        fault(format!("open to other users: {open}"), mend);
    }
    if let Ok(life) = life {
        let dates = check_dates(life, expires_at.map(Timestamp::from));
        if checks.is_empty() || dates.mend.is_some() {
            checks.push(dates);
        }
    }
    checks
}

fn read_ca_validity(dir: &Dir) -> Result<[Timestamp; 2]> {
    let authority = read_authority(dir)?;
    let (_, ca) = x509_parser::parse_x509_certificate(&authority.cert)
        .map_err(|error| anyhow!("{error}"))
        .context("the CA's certificate is damaged")?;
    ensure!(
        ca.public_key().raw == read_key(dir, CA_KEY)?.subject_public_key_info(),
        "{CA_KEY} is not the key of {CA_CERT}"
    );
    let validity = ca.validity();
    Ok([validity.not_before, validity.not_after].map(|at| Timestamp(at.timestamp() * 1000)))
}

fn check_dates([from, until]: [Timestamp; 2], own: Option<Timestamp>) -> Check {
    let now = Timestamp::from(SystemTime::now());
    let ends =
        format!("the cluster's CA is good from {} until {}", format_date(from), format_date(until));
    let found_anew = "if the clock is right, found a new cluster and move the hosts to it";
    let dated = format!("{ends}, and this host's clock says {}", format_date(now));
    match own {
        _ if now < from => Check::fault(CERTIFICATES, dated, super::clock::SET_THE_CLOCK),
        _ if now > until => Check::fault(CERTIFICATES, dated, found_anew),
        _ if now.plus(NOTICE) > until => Check::warning(CERTIFICATES, dated, found_anew),
        Some(own) if now.plus(NOTICE) > own => {
            let message =
                format!("this agent's certificate ends on {}, unrenewed", format_date(own));
            Check::fault(CERTIFICATES, message, RESTART)
        }
        Some(own) => Check::ok(
            CERTIFICATES,
            format!(
                "this agent's is good until {}, and the CA until {}",
                format_date(own),
                format_date(until)
            ),
        ),
        None => Check::ok(CERTIFICATES, format!("the CA is good until {}", format_date(until))),
    }
}

fn format_date(at: Timestamp) -> String {
    at.to_string().split('T').next().unwrap_or_default().to_owned()
}
