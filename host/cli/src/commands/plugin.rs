//! `plugin new`, `build`, `inspect` and `push`.

use std::path::Path;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};
use shoal_builder::{Project, Template};
use shoal_model::Name;
use shoal_model::api::OUTCOME_HEADER;
use shoal_model::plugin::{Kind, Plugin, PluginRequest};

use super::component::Component;
use crate::RELEASE;
use crate::api_client::ApiClient;
use crate::args::{Format, Global, Language, PluginCommand, PluginKind};
use crate::output::{Progress, details, note, plain, print, print_json, report};

pub(super) async fn run(global: &Global, command: PluginCommand) -> Result<()> {
    match command {
        PluginCommand::New { name, kind, lang } => create_project(global, &name, kind, lang),
        PluginCommand::Build { folder } => {
            let path = Project::open(&folder)?.build()?;
            show(global, json!({ "file": path.to_string_lossy() }), plain(&path.to_string_lossy()))
        }
        PluginCommand::Test(options) => super::test::run(global, options).await,
        PluginCommand::Inspect { plugin } => {
            let component = Component::find(&plugin)?;
            let (_, shape) = component.inspect().await?;
            let mut value = json!(shape);
            value["name"] = json!(component.name);
            show(global, value, details::shape(&component.name, &shape, None))
        }
        PluginCommand::Push { plugin, name } => push(global, &plugin, name).await,
    }
}

fn show(global: &Global, value: Value, text: String) -> Result<()> {
    if global.output == Format::Json { print_json(&value) } else { print(text) }
}

fn create_project(
    global: &Global,
    folder: &Path,
    kind: PluginKind,
    language: Language,
) -> Result<()> {
    let (template, kind) = match kind {
        PluginKind::Policy => (Template::Policy, Kind::Policy),
        PluginKind::Provider => (Template::Provider, Kind::Provider),
    };
    let language = match language {
        Language::Rust => shoal_builder::Language::Rust,
        Language::Go => shoal_builder::Language::Go,
        Language::Python => shoal_builder::Language::Python,
    };
    let stem = folder.file_name().unwrap_or_default();
    ensure!(
        RELEASE.builtins.iter().all(|builtin| builtin.name != stem),
        "{} is a built-in plugin; choose another name",
        stem.display()
    );
    let Project { folder: path, name, .. } = Project::create(folder, template, language)?;
    let value = json!({ "name": name, "folder": path.to_string_lossy() });
    show(global, value, plain(&format!("made the {kind} {name} in {}", folder.display())))?;
    note("Next, in that folder, run: shoal plugin test");
    Ok(())
}

async fn push(global: &Global, plugin: &Path, name: Option<Name>) -> Result<()> {
    let (api, component) = (ApiClient::connect(global)?, Component::read(plugin)?);
    let request = json!(PluginRequest { name: None, code: component.to_base64() });
    let name = name.unwrap_or(component.name);
    let progress = Progress::start(&format!("pushing {name}"));
    let answer = api.call(Method::PUT, &format!("plugins/{name}"), Some(&request)).await?;
    drop(progress);
    let Plugin { shape, .. } = answer.read()?;
    let (outcome, digest) = (answer.header(OUTCOME_HEADER), shape.digest);
    report(global, &answer, format!("plugin {name} {outcome}: {digest}"))?;
    note(match shape.kind {
        Kind::Policy => format!("To put it in force, run: shoal policy set {name}"),
        Kind::Provider => format!(
            "To use it, add a table such as [providers.{}] to agent.toml with this line, and run `shoal reload`: plugin = \"{name}@{digest}\"",
            name.to_key()
        ),
    });
    Ok(())
}
