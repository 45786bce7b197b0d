//! `plugin test`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use shoal_checker::{Cases, Finding, Observer, Outcome, Plan, Suite, check_policy};
use shoal_model::document::Document;
use shoal_model::plugin::Kind;
use shoal_model::plural;
use shoal_model::policy::PolicyChoice;
use shoal_runtime::Runtime;

use super::component::Component;
use super::{catch_interrupt, read_input};
use crate::args::{Format, Global, Test, Usage};
use crate::output::{Progress, note, plain, print, print_json};

/// The size limit for a test file. Exported decisions are far larger than hand-written cases.
const FILE_BYTES: usize = 128 << 20;
const EXTENSIONS: [&str; 4] = ["toml", "yaml", "yml", "json"];

/// Prints each finding as it comes, or all of them as JSON at the end.
struct Findings {
    format: Format,
    progress: Progress,
    all: Vec<Finding>,
}

impl Observer for Findings {
    fn progress(&mut self, message: &str) {
        self.progress.show(message);
    }

    fn found(&mut self, finding: Finding) {
        let word = match finding.outcome {
            Outcome::Passed => "ok",
            Outcome::Failed => "FAILED",
            Outcome::Skipped => "skipped",
        };
        let details = finding.details.iter().map(|line| format!("\n{:9}  {}", "", plain(line)));
        let text = format!("{word:9}{}{}", plain(&finding.name), details.collect::<String>());
        if self.format == Format::Table {
            // Ignore closed output: the VMs must still be removed, and the exit code be right.
            self.progress.aside(|| print(text)).ok();
        }
        self.all.push(finding);
    }
}

pub(super) async fn run(global: &Global, options: Test) -> Result<()> {
    let Test { plugin, mut files, settings, timeout } = options;
    let (settings, component) = (settings.into_map()?, Component::find(&plugin)?);
    let project = component.project.as_ref();
    project.filter(|_| files.is_empty()).map(|project| project.run_unit_tests()).transpose()?;
    let (runtime, shape) = component.inspect().await?;
    if let Some(folder) = component.home.as_ref().filter(|_| files.is_empty()) {
        files = find_test_files(folder, shape.kind);
    }
    let mut findings =
        Findings { format: global.output, progress: Progress::start("testing"), all: Vec::new() };
    match shape.kind {
        Kind::Policy => test_policy(&runtime, &component, &files, settings, &mut findings).await?,
        Kind::Provider => {
            let plan = read_plan(&component, &files, settings)?;
            let suite = Suite::open(runtime, component.code.clone(), plan, timeout).await;
            test_provider(suite.map_err(|error| component.blame(error))?, &mut findings).await?;
        }
    }
    let Findings { all, progress, .. } = findings;
    drop(progress);
    let [passed, failed, skipped] = [Outcome::Passed, Outcome::Failed, Outcome::Skipped]
        .map(|outcome| all.iter().filter(|finding| finding.outcome == outcome).count());
    let printed = match global.output {
        Format::Json => print_json(
            &json!({ "items": all, "passed": passed, "failed": failed, "skipped": skipped }),
        ),
        Format::Table => print(format!("\n{passed} passed, {failed} failed, {skipped} skipped")),
    };
    ensure!(failed == 0, "{} failed {}", component.name, plural(failed, "check"));
    printed
}

fn find_test_files(folder: &Path, kind: Kind) -> Vec<PathBuf> {
    let stem = if kind == Kind::Policy { "cases" } else { "conformance" };
    let more = std::fs::read_dir(folder.join("cases")).into_iter().filter(|_| kind == Kind::Policy);
    let mut files: Vec<_> = more.flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|path| {
        path.extension().is_some_and(|end| EXTENSIONS.iter().any(|known| end == *known))
    });
    files.sort();
    let main = EXTENSIONS.map(|end| folder.join(stem).with_extension(end));
    main.into_iter().chain(files).filter(|path| path.is_file()).collect()
}

fn read_document(path: &Path) -> Result<Document> {
    let (name, bytes) = read_input(path, FILE_BYTES)?;
    let is_table = [&b"VM: "[..], b"AGE "].iter().any(|head| bytes.starts_with(head));
    ensure!(!is_table, "{name} is a table for people; export decisions with -o json");
    Ok(Document::parse_within(&name, &bytes, FILE_BYTES)?)
}

async fn test_policy(
    runtime: &Runtime,
    component: &Component,
    files: &[PathBuf],
    settings: Map<String, Value>,
    findings: &mut Findings,
) -> Result<()> {
    let mut cases = Cases::default();
    for path in files {
        cases.read(&read_document(path)?, &component.name, &settings)?;
    }
    if cases.is_empty() {
        ensure!(files.is_empty(), "there is no case or decision in {}", files[0].display());
        findings.progress.aside(|| {
            note("note: no cases were found; give -f, or keep a cases.toml in the plugin's project")
        });
    }
    let choice = PolicyChoice { name: component.name.clone(), ..PolicyChoice::default() };
    let policy = runtime.load_policy(&choice, &component.code).await;
    check_policy(&policy.map_err(|error| component.blame(error))?, &cases, &settings, findings)
        .await;
    Ok(())
}

fn read_plan(
    component: &Component,
    files: &[PathBuf],
    settings: Map<String, Value>,
) -> Result<Plan> {
    let (file, folder) = match files {
        [] => (Document::parse("a conformance.toml, given with -f,", b"{}")?, None),
        [path] => (read_document(path)?, path.parent().filter(|folder| *folder != Path::new(""))),
        _ => return Err(Usage("a provider is tested with one file; name it with -f".into()).into()),
    };
    let programs = component.builtin.into_iter().flat_map(|builtin| builtin.programs()).collect();
    Plan::read(&file, folder.unwrap_or(Path::new(".")), (&component.name, programs), settings)
}

async fn test_provider(mut suite: Suite, findings: &mut Findings) -> Result<()> {
    let interrupted = catch_interrupt()?;
    let is_whole = tokio::select! {
        () = suite.run(findings) => true,
        () = interrupted => false,
    };
    findings.progress("removing its VMs");
    let left = suite.close().await.join(", ");
    if !left.is_empty() {
        let warning = format!(
            "note: the provider did not remove these VMs, so look for them on its back end: {left}"
        );
        findings.progress.aside(|| note(warning));
    }
    if !is_whole {
        bail!("interrupted");
    }
    Ok(())
}
