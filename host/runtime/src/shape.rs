//! Tells what kind of plugin a component is, and refuses one that is none.

use shoal_model::api::MAX_PLUGIN_BYTES;
use shoal_model::plugin::{Kind, Shape};
use shoal_model::{Digest, clip};
use wasmtime::component::Component;

use crate::Runtime;

const PACKAGE: &str = "shoal:plugin/";
const WIT_VERSION: &str = "1.1.0";

/// Why a plugin cannot be loaded. Each message reads as the rest of a sentence that begins with the
/// plugin's name.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("is larger than {}MiB; build it in release mode, or strip it", MAX_PLUGIN_BYTES >> 20)]
    TooLarge,
    #[error("is not WebAssembly; give the NAME.wasm that `shoal plugin build` leaves")]
    NotWasm,
    #[error(
        "is a core module, not a component; give the NAME.wasm that `shoal plugin build` leaves, or wrap this with `wasm-tools component new`"
    )]
    CoreModule,
    #[error("is damaged or cut short ({0}); build or copy it again")]
    Malformed(String),
    #[error(
        "is a {found}, and a {wanted} is needed here; a policy goes to `shoal policy set`, and a provider in agent.toml"
    )]
    WrongKind { found: Kind, wanted: Kind },
    #[error(
        "is not a shoal plugin: it exports neither {PACKAGE}ranking nor {PACKAGE}lifecycle; in Rust, end it with `shoal_sdk::export_policy!` or `export_provider!`"
    )]
    NotAPlugin,
    #[error(
        "was built for interface {0}, and this agent has {WIT_VERSION}; upgrade the agent, or rebuild the plugin"
    )]
    WrongVersion(String),
    #[error(
        "does not fit interface {WIT_VERSION} ({0}); upgrade the agent, or rebuild it with this release's WIT"
    )]
    Mismatch(String),
    #[error("failed its trial: {0}")]
    Trial(String),
    #[error("could not be compiled here: {0}")]
    Compile(#[from] std::io::Error),
}

impl LoadError {
    pub(crate) fn mismatch(error: wasmtime::Error) -> Self {
        Self::Mismatch(clip(format!("{error:#}"), 400))
    }
}

/// The short name and the version of one of the WIT's interfaces.
fn parse_interface(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(PACKAGE)?.split_once('@')
}

impl Runtime {
    /// Compiles and links a plugin of either kind, and runs none of it.
    pub async fn inspect(&self, code: &[u8]) -> Result<Shape, LoadError> {
        let (component, shape) = self.load_component(code, None).await?;
        match shape.kind {
            Kind::Policy => self.link_policy(&component).map(drop)?,
            Kind::Provider => self.link_provider(&component).map(drop)?,
        }
        Ok(shape)
    }

    pub(crate) async fn load_component(
        &self,
        code: &[u8],
        wanted: Option<Kind>,
    ) -> Result<(Component, Shape), LoadError> {
        match code {
            _ if code.len() > MAX_PLUGIN_BYTES => return Err(LoadError::TooLarge),
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => return Err(LoadError::CoreModule),
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err(LoadError::NotWasm),
        }
        let digest = Digest::of(code);
        let component = self.compile(code, &digest).await?;
        let outline = component.component_type();
        let exported: Vec<_> =
            outline.exports(&self.engine).filter_map(|(name, _)| parse_interface(name)).collect();
        let kinds = exported.iter().filter_map(|(name, version)| match *name {
            "ranking" => Some((Kind::Policy, *version)),
            "lifecycle" => Some((Kind::Provider, *version)),
            _ => None,
        });
        let (kind, version) =
            kinds.min_by_key(|(kind, _)| Some(*kind) != wanted).ok_or(LoadError::NotAPlugin)?;
        if let Some(wanted) = wanted.filter(|wanted| *wanted != kind) {
            return Err(LoadError::WrongKind { found: kind, wanted });
        }
        if !version.starts_with("1.") || version.contains('-') {
            return Err(LoadError::WrongVersion(clip(version.to_owned(), 40)));
        }
        let imported =
            outline.imports(&self.engine).filter_map(|(name, _)| match parse_interface(name) {
                Some(("types" | "faults", _)) => None,
                Some((name, _)) => Some(name),
                None => name.starts_with("wasi:").then_some("wasi"),
            });
        let shape = Shape {
            kind,
            digest,
            size_bytes: code.len(),
            interface: clip(version.to_owned(), 40),
            exports: bounded_names(exported.iter().map(|(name, _)| *name)),
            imports: bounded_names(imported),
        };
        Ok((component, shape))
    }
}

/// Sorts the names and limits their number and length, since the cluster stores the list.
fn bounded_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let names: std::collections::BTreeSet<_> = names.collect();
    names.into_iter().take(32).map(|name| clip(name.to_owned(), 40)).collect()
}
