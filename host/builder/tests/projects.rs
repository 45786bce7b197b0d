//! Creating and opening projects. No toolchain runs here.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use shoal_builder::Language::{Go, Python, Rust};
use shoal_builder::Project;
use shoal_builder::Template::{Policy, Provider};
use tempfile::tempdir;

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files_under(&entry.path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn refusal(result: Result<Project>) -> String {
    format!("{:#}", result.expect_err("it should have been refused"))
}

#[test]
fn a_new_project_has_its_name_its_sdk_and_no_trace_of_the_template() -> Result<()> {
    for (template, language) in [(Policy, Rust), (Provider, Rust), (Policy, Go), (Policy, Python)] {
        let home = tempdir()?;
        let project = Project::create(&home.path().join("a b/one-rack"), template, language)?;
        assert_eq!((&*project.name, project.language), ("one-rack", language));
        assert!(project.folder.join(".shoal/wit/policy.wit").is_file());
        assert!(project.folder.join(format!(".shoal/sdk/{language}")).is_dir());
        assert!(fs::read_to_string(project.folder.join(".gitignore"))?.contains(".shoal"));
        for path in files_under(&project.folder) {
            assert!(path.extension().is_none_or(|end| end != "in"), "{path:?}");
            assert!(!fs::read_to_string(&path)?.contains("plugin-name"), "{path:?}");
        }
    }
    Ok(())
}

#[test]
fn every_policy_template_has_the_same_cases() -> Result<()> {
    let cases = |language| {
        let home = tempdir()?;
        let project = Project::create(&home.path().join("mine"), Policy, language)?;
        anyhow::Ok(fs::read_to_string(project.folder.join("cases.toml"))?)
    };
    assert_eq!(cases(Go)?, cases(Rust)?);
    assert_eq!(cases(Python)?, cases(Rust)?);
    Ok(())
}

#[test]
fn a_rust_project_has_our_versions_and_nothing_of_our_workspace() -> Result<()> {
    let home = tempdir()?;
    let folder = Project::create(&home.path().join("spread"), Policy, Rust)?.folder;
    let lock = fs::read_to_string(folder.join("Cargo.lock"))?;
    assert!(lock.contains("name = \"wit-bindgen\"") && !lock.contains("name = \"spread\""));
    for manifest in [".shoal/sdk/rust/Cargo.toml", ".shoal/sdk/rust/lenient/Cargo.toml"] {
        assert!(!fs::read_to_string(folder.join(manifest))?.contains("workspace ="));
    }
    Ok(())
}

#[test]
fn a_renamed_clone_keeps_its_name() -> Result<()> {
    for language in [Rust, Go, Python] {
        let home = tempdir()?;
        let (old, new) = (home.path().join("one-rack"), home.path().join("Other Name"));
        Project::create(&old, Policy, language)?;
        fs::remove_dir_all(old.join(".shoal"))?;
        fs::rename(old, &new)?;
        let project = Project::open(&new)?;
        assert_eq!((&*project.name, project.language), ("one-rack", language));
    }
    Ok(())
}

#[test]
fn a_name_that_will_not_do_is_refused_and_nothing_is_made() -> Result<()> {
    let home = tempdir()?;
    for (name, language, why) in [
        ("my policy", Python, "cannot name a plugin"),
        ("2fast", Rust, "start with a letter"),
        ("rack-", Python, "end with a letter"),
        (&"a".repeat(129), Go, "up to 128"),
        ("match", Rust, "reserved in rust"),
        ("proc-macro", Rust, "reserved in rust"),
        ("serde-json", Rust, "dependencies"),
        ("shoal_sdk", Rust, "dependencies"),
        ("shoal-sdk", Python, "dependencies"),
        ("v2", Go, "reserved in go"),
    ] {
        let said = refusal(Project::create(&home.path().join(name), Policy, language));
        assert!(said.contains(why), "{name}: {said}");
    }
    assert_eq!(fs::read_dir(home.path())?.count(), 0);
    Ok(())
}

#[test]
fn a_provider_must_be_in_rust() -> Result<()> {
    let home = tempdir()?;
    let folder = home.path().join("cloud");
    for language in [Go, Python] {
        assert!(refusal(Project::create(&folder, Provider, language)).contains("provider in rust"));
    }
    assert!(!folder.exists());
    Ok(())
}

#[test]
fn an_empty_folder_is_used_and_any_other_is_left_alone() -> Result<()> {
    let home = tempdir()?;
    let folder = home.path().join("mine");
    fs::create_dir(&folder)?;
    Project::create(&folder, Policy, Python)?;
    let before = files_under(&folder);

    assert!(refusal(Project::create(&folder, Policy, Go)).contains("is not empty"));
    let beneath_a_file = folder.join("policy.py/inner");
    assert!(refusal(Project::create(&beneath_a_file, Policy, Go)).contains("as a folder"));
    assert_eq!(files_under(&folder), before);
    Ok(())
}

#[test]
fn a_detour_through_a_missing_folder_overwrites_nothing() -> Result<()> {
    let home = tempdir()?;
    let folder = Project::create(&home.path().join("mine"), Policy, Python)?.folder;
    fs::write(folder.join("policy.py"), "mine")?;
    for path in ["typo/../mine", "typo/deeper/../../mine", "mine/typo/../../mine"] {
        let said = refusal(Project::create(&home.path().join(path), Policy, Python));
        assert!(said.contains("give the path without `..`"), "{said}");
    }
    assert_eq!(fs::read_to_string(folder.join("policy.py"))?, "mine");
    assert_eq!(fs::read_dir(home.path())?.count(), 1);
    assert_eq!(Project::create(&folder.join("../other"), Policy, Python)?.name, "other");
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_failure_half_way_leaves_nothing() -> Result<()> {
    let home = tempdir()?;
    // Of the 4,096 bytes that a path may have, this leaves room for the template but not the SDK.
    let mut folder = home.path().to_owned();
    while folder.as_os_str().len() < 4050 {
        folder.push("deep");
    }
    let said = refusal(Project::create(&folder, Policy, Go));
    assert!(said.contains("cannot write") && said.contains(".shoal/sdk"), "{said}");
    assert_eq!(fs::read_dir(home.path())?.count(), 0);
    Ok(())
}

#[test]
fn a_built_in_plugin_opens_but_its_workspace_and_the_sdk_do_not() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let spread = Project::open(&root.join("plugins/policies/spread"))?;
    assert_eq!((&*spread.name, spread.language), ("spread", Rust));
    assert!(refusal(Project::open(&root.join("plugins"))).contains("one plugin's folder"));
    assert!(refusal(Project::open(&root.join("sdk/rust"))).contains("cdylib"));
    Ok(())
}

#[test]
fn a_folder_with_no_manifest_says_how_to_start() -> Result<()> {
    let home = tempdir()?;
    for folder in [home.path(), &home.path().join("absent")] {
        assert!(refusal(Project::open(folder)).contains("shoal plugin new"));
    }
    Ok(())
}

#[test]
fn a_go_module_is_named_without_its_major_version() -> Result<()> {
    let home = tempdir()?;
    fs::write(home.path().join("go.mod"), "// Ours.\nmodule example.com/ops/racks/v2 // Moved.\n")?;
    assert_eq!(Project::open(home.path())?.name, "racks");
    Ok(())
}

#[test]
fn a_manifest_cannot_name_a_file_outside_the_project() -> Result<()> {
    let home = tempdir()?;
    let folder = Project::create(&home.path().join("mine"), Policy, Python)?.folder;
    fs::write(folder.join("pyproject.toml"), "[project]\nname = \"../other\"\n")?;
    assert!(refusal(Project::open(&folder)).contains("cannot name a plugin"));
    Ok(())
}
