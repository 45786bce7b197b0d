//! Writes the table that embeds the WIT, the SDKs and the templates.
//!
//! What Go needs from the WIT is generated here, which keeps the generator out of the binary.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use wit_bindgen_core::Files;
use wit_bindgen_core::wit_parser::{Resolve, WorldId};
use wit_component::StringEncoding;

const SOURCES: [&str; 3] = ["wit", "sdk", "plugins/Cargo.lock"];

/// Each file's name in the table, and where it is now.
type Table = BTreeMap<String, PathBuf>;

fn main() -> Result<()> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut table = Table::new();
    for source in SOURCES {
        println!("cargo::rerun-if-changed=../../{source}");
        collect(&root, source, &mut table)?;
    }

    let mut resolve = Resolve::default();
    let (package, _) = resolve.push_dir(root.join("wit"))?;
    let world = resolve.select_world(&[package], Some("policy"))?;
    let mut section = Vec::new();
    wit_component::embed_component_metadata(&mut section, &resolve, world, StringEncoding::UTF8)?;
    fs::write(out.join("policy-world.bin"), section)?;
    generate_go(&mut resolve, world, &out, &mut table)?;

    let mut code = String::from("&[");
    for (at, (name, source)) in table.into_iter().enumerate() {
        let path = out.join(format!("{at}.deflated"));
        fs::write(&path, miniz_oxide::deflate::compress_to_vec(&fs::read(source)?, 9))?;
        writeln!(code, "({name:?}, include_bytes!({path:?})),")?;
    }
    Ok(fs::write(out.join("files.rs"), code + "]")?)
}

fn collect(root: &Path, name: &str, table: &mut Table) -> Result<()> {
    let path = root.join(name);
    if !path.is_dir() {
        table.insert(name.to_owned(), path);
        return Ok(());
    }
    for entry in fs::read_dir(&path)? {
        let child = entry?.file_name();
        let child = child.to_str().with_context(|| format!("{child:?} in {name} is not UTF-8"))?;
        if !is_left_by_a_tool(child) {
            collect(root, &format!("{name}/{child}"), table)?;
        }
    }
    Ok(())
}

fn is_left_by_a_tool(name: &str) -> bool {
    name.starts_with('.')
        || name.ends_with(".wasm")
        || name.ends_with('~')
        || ["target", "__pycache__", "Cargo.lock"].contains(&name)
}

fn generate_go(resolve: &mut Resolve, world: WorldId, out: &Path, table: &mut Table) -> Result<()> {
    let options = wit_bindgen_go::Opts {
        format: wit_bindgen_go::Format::False,
        pkg_name: Some("shoal/internal/bindings".into()),
        export_pkg_name: Some("shoal/internal".into()),
        ..Default::default()
    };
    let mut files = Files::default();
    options.build().generate(resolve, world, &mut files)?;
    for (name, code) in files.iter().filter(|(name, _)| name.ends_with(".go")) {
        let path = out.join(name.replace('/', "-"));
        // Native tests must not try to link the agent's imports.
        fs::write(&path, [b"//go:build wasip1\n\n", code].concat())?;
        table.insert(format!("sdk/go/internal/bindings/{name}"), path);
    }
    Ok(())
}
