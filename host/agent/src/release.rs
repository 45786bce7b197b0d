//! What the binary brings to an agent: its version, and the plugins that it carries.

use std::path::Path;

use shoal_model::plugin::Kind;
use shoal_os::macos::shared_subnets;

const VMNET: &str = "{vmnet}";

#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub version: &'static str,
    pub commit: &'static str,
    pub builtins: &'static [Builtin],
}

/// A plugin that the binary carries. It is loaded, limited and granted like any other.
#[derive(Debug)]
pub struct Builtin {
    pub name: &'static str,
    pub kind: Kind,
    pub deflated: &'static [u8],
    /// What a new `agent.toml` grants it, if the first is installed. `{arch}` is the CPU's,
    /// and `|` parts the names that one program has on different systems.
    pub programs: &'static [&'static str],
    /// The sockets that go with them. `{vmnet}` is the subnet of macOS's shared network.
    pub sockets: &'static [&'static str],
    /// Its `settings.image_dirs` in a new `agent.toml`.
    pub image_dirs: &'static [&'static str],
}

impl Builtin {
    pub fn find<'a>(builtins: &'a [Self], kind: Kind, name: &str) -> Result<&'a Self, String> {
        let of_kind = || builtins.iter().filter(|builtin| builtin.kind == kind);
        of_kind().find(|builtin| builtin.name == name).ok_or_else(|| {
            let names: Vec<_> = of_kind().map(|builtin| builtin.name).collect();
            let pushed = match kind {
                Kind::Policy => "one that `shoal get plugins` lists",
                Kind::Provider => {
                    "one that was pushed as NAME@DIGEST, which `shoal describe plugin NAME` shows"
                }
            };
            format!(
                "there is no built-in {kind} named {name}; name {}, a .wasm file, or {pushed}",
                names.join(", ")
            )
        })
    }

    pub fn code(&self) -> Vec<u8> {
        miniz_oxide::inflate::decompress_to_vec(self.deflated).expect("the build deflated it")
    }

    /// The programs that it needs. A program with several names has the first that is installed.
    pub fn programs(&self) -> impl Iterator<Item = String> {
        self.programs.iter().map(|names| {
            let names = names.replace("{arch}", std::env::consts::ARCH);
            let installed = names.split('|').find(|name| is_installed(name));
            installed.or(names.split('|').next()).unwrap_or_default().to_owned()
        })
    }

    /// The socket grants for a new `agent.toml`, with macOS's shared subnets filled in. It may run
    /// a program to find those, so call it where blocking is allowed.
    pub(crate) fn socket_grants(&self) -> Vec<String> {
        let expand = |socket: &&str| match socket.strip_prefix(VMNET) {
            Some(ports) => shared_subnets().iter().map(|it| format!("{it}{ports}")).collect(),
            None => vec![(*socket).to_owned()],
        };
        self.sockets.iter().flat_map(expand).collect()
    }

    /// Whether its guests are those of macOS's own hypervisor, on the shared network.
    pub(crate) fn uses_vmnet(&self) -> bool {
        self.sockets.iter().any(|socket| socket.starts_with(VMNET))
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.programs().next().is_some_and(|program| is_installed(&program))
    }
}

fn is_installed(program: &str) -> bool {
    shoal_os::process::find_program(Path::new(program)).is_some()
}
