//! The `agent.toml` that `init` and `join` write where there is none.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use shoal_model::Name;
use shoal_os::process::find_program;
use shoal_runtime::Grants;
use toml::Value;

use super::address::{DEFAULT_LISTEN, LOCAL_LISTEN, advertised_address, parse_listen_address};
use super::settings::{Settings, machine_name};
use crate::release::Builtin;

/// The settings that the command line's flags give for a new agent.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub name: Option<Name>,
    pub listen: Option<String>,
    pub advertise: Option<String>,
    pub outbound_only: bool,
}

impl Choices {
    /// Fails if a flag differs from the existing `agent.toml`. A file that is already there wins,
    /// so a flag that differs from it must not pass in silence.
    pub(crate) fn check_against(&self, settings: &Settings, path: &Path) -> Result<()> {
        let agrees = [
            ("name", self.name.as_ref().is_none_or(|name| *name == settings.identity.name)),
            (
                "listen",
                self.listen.is_none()
                    || parse_listen_address(self.listen.as_deref()) == Ok(settings.identity.listen),
            ),
            (
                "advertise",
                self.advertise.is_none()
                    || advertised_address(self.advertise.as_deref(), settings.identity.listen)
                        .is_ok_and(|address| Some(address) == settings.address),
            ),
            ("outbound-only", !self.outbound_only || settings.identity.outbound_only),
        ];
        for (flag, agrees) in agrees {
            ensure!(
                agrees,
                "--{flag} differs from {}; edit that file, leave the flag out, or for another agent give another --dir",
                path.display()
            );
        }
        Ok(())
    }
}

pub(crate) fn starter_config_text(choices: &Choices, builtins: &[Builtin]) -> Result<String> {
    let name = choices
        .name
        .clone()
        .map_or_else(machine_name, Ok)
        .map_err(|cause| anyhow!("{cause}; give --name"))?;
    let bound = parse_listen_address(choices.listen.as_deref())
        .map_err(|cause| anyhow!("--listen: {cause}"))?;
    let address = advertised_address(choices.advertise.as_deref(), bound)
        .map_err(|cause| anyhow!("--advertise: {cause}"))?;
    let usual = if choices.outbound_only { LOCAL_LISTEN } else { DEFAULT_LISTEN };
    let listen = choices.listen.as_deref().unwrap_or(usual);
    let mut text = format!("name = {}\nlisten = {}\n", Value::from(&*name), Value::from(listen));
    match choices.advertise {
        _ if choices.outbound_only => {
            writeln!(text, "outbound_only = true  # it dials other members, and is never dialled")?;
        }
        Some(_) => writeln!(text, "advertise = {}", Value::from(address))?,
        None => writeln!(
            text,
            "# advertise = {}  # where other hosts dial; detected at each start",
            Value::from(address)
        )?,
    }
    text.push_str("\n# CPUs, memory and disk are detected, less room for the system, unless given here.\n# [capacity]\n# cpu = 12\n# memory = \"32GiB\"\n");
    for builtin in builtins.iter().filter(|builtin| builtin.programs().next().is_some()) {
        let section = provider_section(builtin, builtin.image_dirs);
        if builtin.is_installed() {
            write!(text, "\n{section}")?;
        } else {
            writeln!(
                text,
                "\n# Not found. Once it is installed, uncomment this and run `shoal reload`."
            )?;
            section.lines().try_for_each(|line| writeln!(text, "# {line}"))?;
        }
    }
    Ok(text)
}

/// A built-in provider's table, granting the programs that it needs.
pub fn provider_section(builtin: &Builtin, image_dirs: &[&str]) -> String {
    let mut text = format!("[providers.{}]\n", builtin.name);
    let locate = |name: String| {
        find_program(Path::new(&name)).map_or(name, |path| path.to_string_lossy().into_owned())
    };
    let programs: Vec<_> = builtin.programs().map(locate).collect();
    if !programs.is_empty() {
        text += &format!(
            "{}\n",
            Grants { programs, sockets: builtin.socket_grants(), origins: Vec::new() }
        );
    }
    if !builtin.image_dirs.is_empty() {
        text += &format!("settings = {{ image_dirs = {} }}\n", Value::from(image_dirs.to_vec()));
    }
    text
}
