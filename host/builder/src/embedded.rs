//! The files that the binary carries, and their copies in a project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};

use crate::{Language, Template, files};

/// The embedded files, each with its path in the repository.
static FILES: LazyLock<Vec<(&str, Vec<u8>)>> = LazyLock::new(|| {
    let deflated: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
    let inflate = |bytes| miniz_oxide::inflate::decompress_to_vec(bytes).expect("build.rs made it");
    deflated.iter().map(|(name, bytes)| (*name, inflate(bytes))).collect()
});

pub(crate) fn read_text(path: &str) -> Result<&'static str> {
    let found = FILES.iter().find(|(name, _)| *name == path);
    let (_, bytes) = found.with_context(|| format!("this shoal was built without {path}"))?;
    Ok(str::from_utf8(bytes)?)
}

fn files_under(folder: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |(name, bytes)| {
        Some((name.strip_prefix(folder)?.strip_prefix('/')?, &bytes[..]))
    })
}

/// A new project's own files. There are none if the language has no such template.
pub(crate) fn render_template(
    language: Language,
    template: Template,
    name: &str,
) -> Result<BTreeMap<PathBuf, String>> {
    let kind = match template {
        Template::Policy => "policy",
        Template::Provider => "provider",
    };
    let fill = |(path, bytes): (&str, &[u8])| {
        // Templates are stored under altered names, or tools would treat them as shoal's own files.
        let mut path = PathBuf::from(path.strip_suffix(".in").unwrap_or(path));
        if path.ends_with("gitignore") {
            path.set_file_name(".gitignore");
        }
        Ok((path, str::from_utf8(bytes)?.replace("plugin-name", name)))
    };
    files_under(&format!("sdk/templates/{language}/{kind}")).map(fill).collect()
}

/// Brings the SDK and the WIT in a project's `.shoal` up to date.
pub(crate) fn refresh(project: &Path, language: Language) -> Result<()> {
    for folder in ["wit", &format!("sdk/{language}")] {
        let copy = |(path, bytes): (&str, &[u8])| match path.ends_with("Cargo.toml") {
            true => (path.into(), without_workspace(bytes)),
            false => (path.into(), bytes.to_vec()),
        };
        let wanted = files_under(folder).map(copy).collect();
        files::mirror(project, &Path::new(".shoal").join(folder), &wanted)?;
    }
    Ok(())
}

fn without_workspace(manifest: &[u8]) -> Vec<u8> {
    let lines = manifest.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| !line.starts_with(b"workspace = ")).flatten().copied().collect()
}
