//! Adds an offer's remote to `agent.toml`. The user's text is kept, and the new lines go after it.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use shoal_model::Name;
use shoal_model::ticket::OfferTicket;
use shoal_os::files::write_durably;

use crate::Dir;
use crate::config::Settings;

/// The files that an import changes.
pub struct Installation {
    /// Each path, with what it had and what it is to have.
    files: Vec<(PathBuf, Option<Vec<u8>>, Vec<u8>)>,
    config: fs::Metadata,
}

impl Installation {
    /// Works out the changes that importing a ticket makes. It checks all that it can, and writes
    /// nothing.
    pub fn plan(dir: &Dir, ticket: &OfferTicket, name: &Name) -> Result<Self> {
        let unreadable = || format!("cannot read {}", dir.config_path().display());
        // It may be a link, which must stay one.
        let path = dir.config_path().canonicalize().with_context(unreadable)?;
        let (mut text, config) =
            (fs::read_to_string(&path).with_context(unreadable)?, path.metadata()?);
        let (lines, folder) = (remote_section(ticket, name), dir.join("offers").join(&**name));
        let lines = if text.contains("\r\n") { lines.replace('\n', "\r\n") } else { lines };
        let settings = Settings::parse(dir, text.as_bytes())?;
        if !text.contains(&lines) {
            ensure!(
                settings.hosts.iter().all(|host| host.name != *name),
                "{} has a host named {name} already; remove its lines, or give another --name",
                path.display()
            );
            text += if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            text += &lines;
            Settings::parse(dir, text.as_bytes())
                .context("no remote can be added to agent.toml; write each as [remotes.NAME]")?;
        }
        let files = [
            (folder.join("ca.pem"), ticket.ca.clone()),
            (folder.join("token"), format!("{}\n", ticket.token)),
            (path, text),
        ];
        let files = files.map(|(path, text)| (fs::read(&path).ok(), path, text.into_bytes()));
        let changed = files.into_iter().filter(|(old, _, new)| old.as_ref() != Some(new));
        Ok(Self { files: changed.map(|(old, path, new)| (path, old, new)).collect(), config })
    }

    /// Whether this ticket has been imported here before.
    pub fn is_in_place(&self) -> bool {
        self.files.is_empty()
    }

    pub fn write(&self) -> Result<()> {
        let written = self.files.iter().try_for_each(|(path, _, new)| self.put(path, new));
        written.inspect_err(|_| self.undo())
    }

    pub fn undo(&self) {
        for (path, old, _) in self.files.iter().rev() {
            match old {
                Some(old) => drop(self.put(path, old)),
                None => {
                    fs::remove_file(path).ok();
                    path.parent().map(fs::remove_dir);
                }
            }
        }
    }

    /// Writes one file. A new file is private. Whoever runs this, the agent's user must go on
    /// owning them all.
    fn put(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let before = path.metadata().ok();
        let absent: Vec<_> =
            path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        write_durably(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        before.map(|before| fs::set_permissions(path, before.permissions())).transpose()?;
        for path in absent.into_iter().chain([path]) {
            chown(path, Some(self.config.uid()), Some(self.config.gid())).ok();
        }
        Ok(())
    }
}

fn remote_section(OfferTicket { cluster_id, addresses, .. }: &OfferTicket, name: &Name) -> String {
    let urls = addresses.iter().map(|address| format!("\"https://{address}\""));
    let urls = Vec::from_iter(urls).join(", ");
    let key = name.to_key();
    format!(
        "\n# An offer of cluster {cluster_id}. Remove these lines once it has ended.\n\
         [remotes.{key}]\n\
         plugin = \"peer\"\n\
         settings = {{ endpoints = [{urls}] }}\n\
         allow = {{ origins = [{urls}] }}\n\
         secrets.token = {{ file = \"offers/{name}/token\" }}\n\
         tls = {{ ca = \"offers/{name}/ca.pem\" }}\n"
    )
}
