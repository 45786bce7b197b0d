//! Other programs that tests run, and the package's own installation.

use std::io::Write;
use std::path::Path;
use std::process::Command;

/// Whether a program is here. If not, it says what is skipped.
pub(crate) fn has(program: &str) -> bool {
    let is_here = shoal_os::process::find_program(program.as_ref()).is_some();
    if !is_here {
        let test = std::thread::current().name().unwrap().to_owned();
        // Not by a macro, whose output the harness would hide.
        writeln!(std::io::stderr(), "SKIPPED part of {test}: it needs {program}").ok();
    }
    is_here
}

/// Standard output and standard error of a command that must succeed.
#[track_caller]
pub(crate) fn outputs(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let said = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}{}", said[0], said[1]);
    said
}

/// Unpacks the tarball that `scripts/package` has made in `packages`, as the manual does.
pub(crate) fn install_package(packages: &Path, prefix: &Path) {
    let unpack = r#"mkdir -p "$1" && tar -xzf "$0"/shoal-*.tar.gz -C "$1" --strip-components=1"#;
    outputs(Command::new("sh").args(["-c", unpack]).args([packages, prefix]));
}
