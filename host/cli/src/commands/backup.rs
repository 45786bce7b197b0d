//! `backup` and `restore`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use http_body_util::BodyExt;
use serde_json::json;
use shoal_agent::{Backup, Contents};
use shoal_model::plural;
use shoal_os::files::write_durably;

use crate::RELEASE;
use crate::api_client::ApiClient;
use crate::args::{Format, Global, Restore, Usage};
use crate::output::{self, Progress, note, plain, print, print_json};

pub(super) async fn backup(global: &Global, file: &Path) -> Result<()> {
    let is_piped = file == Path::new("-");
    if is_piped && io::stdout().is_terminal() {
        return Err(Usage("a backup is not for a terminal; name a file, or pipe it".into()).into());
    } else if !is_piped {
        check_destination(file)?;
    }
    let (api, progress) = (ApiClient::connect(global)?, Progress::start("backing up"));
    let body = api.open(Method::GET, "backup", None).await?.into_body().collect().await;
    let bytes =
        body.context("the backup was cut short, and was not written; try again")?.to_bytes();
    let contents = Backup::read(&bytes[..], "what the agent sent")?.contents();
    drop(progress);
    if !contents.out_of_sight.is_empty() {
        let names = contents.out_of_sight.join(", ");
        note(format!(
            "note: it lacks anything known only to these, which are out of sight: {names}"
        ));
    }
    if is_piped {
        // Unlike a listing, a backup that was not read to its end has failed.
        return output::write(&bytes).map_err(|error| anyhow!("the backup is cut short: {error}"));
    }
    // Resolve symbolic links, so that the write replaces a link's target and not the link.
    let path = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    write_durably(&path, &bytes).with_context(|| format!("cannot write {}", file.display()))?;
    note(
        "It holds the cluster's key and its VMs' secrets, so keep it private, and off these hosts.",
    );
    show(global, &contents)
}

/// Refuses to overwrite anything but an empty file or an earlier backup.
fn check_destination(file: &Path) -> Result<()> {
    let Ok(found) = file.metadata() else { return Ok(()) };
    let (mut start, name) = (Vec::new(), file.display());
    ensure!(found.is_file(), "{name} is not a file; name one, or give - for standard output");
    let read = File::open(file).and_then(|file| file.take(64).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {name}"))?;
    ensure!(
        start.is_empty() || Backup::begins(&start),
        "{name} exists, and is not a backup; choose another name"
    );
    Ok(())
}

pub(super) async fn restore(global: &Global, options: Restore) -> Result<()> {
    let Restore { file, dry_run, replace, identity } = options;
    let backup = match file == Path::new("-") {
        true => Backup::read(io::stdin(), "standard input")?,
        false => {
            let name = file.display().to_string();
            Backup::read(File::open(&file).with_context(|| format!("cannot read {name}"))?, &name)?
        }
    };
    let contents = backup.contents();
    if dry_run {
        return show(global, &contents);
    }
    let (dir, progress) = (global.dir()?, Progress::start("restoring"));
    let enrolment =
        shoal_agent::restore(&dir, backup, replace, &identity.into(), RELEASE.builtins).await?;
    drop(progress);
    note(format!("From the {}", summarise(&contents)));
    super::agent::report(global, &dir, "restored", &enrolment)?;
    let others = contents.members.iter().filter(|name| **name != enrolment.name);
    let others: Vec<_> = others.map(|name| &**name).collect();
    if !others.is_empty() {
        note(format!(
            "Then have these join under the same names, with `shoal invite` and `shoal join --replace`: {}",
            others.join(", ")
        ));
    }
    note(
        "Each host adopts the VMs that it still has. Those made since the backup are left running,",
    );
    note(
        "and are listed by `shoal describe host`. Tokens are as they were then, even if revoked since.",
    );
    Ok(())
}

fn show(global: &Global, contents: &Contents) -> Result<()> {
    match global.output {
        Format::Json => print_json(&json!(contents)),
        Format::Table => print(plain(&summarise(contents))),
    }
}

fn summarise(contents: &Contents) -> String {
    let Contents { cluster_id, taken_at, policy, .. } = contents;
    let counts = [
        (contents.members.len(), "member"),
        (contents.vms, "VM"),
        (contents.pools, "pool"),
        (contents.tasks, "task"),
        (contents.images, "image"),
        (contents.offers, "offer"),
        (contents.plugins, "plugin"),
    ];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let counts = Vec::from_iter(counts.map(|(count, thing)| plural(count, thing))).join(", ");
    format!("backup of cluster {cluster_id} at {taken_at}: {counts} and the policy {policy}")
}
