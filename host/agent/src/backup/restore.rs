//! `restore`: founding a cluster again, on what it was.
//!
//! Invariant: every refusal comes before the directory is touched.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use futures::future::join_all;
use http_body_util::Full;
use shoal_node::refounding_records;

use super::Backup;
use crate::setup::{Applicant, read_authority};
use crate::{Builtin, Choices, Client, Dir, Enrolment, pinned};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Makes this directory the first member of the backup's cluster. With `replace`, a database that
/// it has of that cluster is set aside.
pub async fn restore(
    dir: &Dir,
    backup: Backup,
    replace: bool,
    choices: &Choices,
    builtins: &[Builtin],
) -> Result<Enrolment> {
    let (mut applicant, path) = (Applicant::new(dir, choices, builtins)?, dir.root().display());
    // A CA that cannot be read is one more thing that the backup mends.
    ensure!(
        read_authority(dir).ok().is_none_or(|own| own.digest() == backup.authority.digest()),
        "{path} belongs to another cluster; choose an empty directory with --dir"
    );
    ensure!(
        applicant.settings.address.is_some(),
        "a host that is outbound only cannot restore a cluster, since no other could join it; run \
         this on a host that others can dial"
    );
    check_none_answers(&backup).await?;
    let _lock = dir.lock()?;
    ensure!(
        replace || !dir.is_member(),
        "{path} has a database; to set that aside and go back to the backup, give --replace"
    );
    let origin = getrandom::u64().map_err(anyhow::Error::msg)?.max(1);
    let (founder, now) = (applicant.request(false)?, SystemTime::now().into());
    let records = refounding_records(backup.records().to_vec(), origin, &founder, now);
    applicant.code = backup.code;
    applicant.finish(&backup.authority, records)
}

/// Fails if an agent of the backup's cluster still answers. Two clusters with one identity would
/// each take the other's VMs in a shared back end for its own.
async fn check_none_answers(backup: &Backup) -> Result<()> {
    let client = Client::new(pinned::tls_config(backup.authority.digest())?);
    let fleet = backup.build_index().fleet;
    let probe = async |member| {
        let address = fleet.advert(member)?.address.as_ref()?;
        let request = http::Request::get(format!("https://{address}/healthz"));
        client.send(request.body(Full::default()).ok()?, PROBE_TIMEOUT).await.ok().map(|_| address)
    };
    match join_all(fleet.listeners().map(&probe)).await.into_iter().flatten().next() {
        Some(address) => bail!(
            "an agent of this cluster is running at {address}. To bring this host back, use `shoal \
             join --replace` with an invitation from there. To go back to the backup, first stop \
             every agent"
        ),
        None => Ok(()),
    }
}
