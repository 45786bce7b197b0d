//! Runs a host's program whose output becomes a script's variables.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use shoal_model::clip;
use shoal_model::document::decode;
use shoal_model::life::is_variable;
use shoal_os::process::obstacle_to;

const TIMEOUT: Duration = Duration::from_secs(60);

type Variables = BTreeMap<String, String>;

pub(crate) async fn run_hook(argv: &[String], facts: &Variables) -> Result<Variables> {
    let (program, args) = argv.split_first().context("it names no program")?;
    if let Some(obstacle) = obstacle_to(program.as_ref()) {
        bail!("{program} {obstacle}");
    }
    let mut command = tokio::process::Command::new(program);
    let running = command.args(args).envs(facts).stdin(Stdio::null()).kill_on_drop(true).output();
    let output =
        tokio::time::timeout(TIMEOUT, running).await.ok().context("it took over a minute")?;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let read = || {
        ensure!(output.status.success(), "it ended with {}", output.status);
        parse(&decode(&output.stdout).context("its output is not UTF-8 text")?)
    };
    read().map_err(|fault| {
        if output.stderr.is_empty() {
            return fault;
        }
        // The hook's standard error may hold a secret, so it goes only to the script's log. The
        // returned error goes into events.
        let said = clip(String::from_utf8_lossy(&output.stderr).into(), 4096);
        io::stdout().write_all(said.as_bytes()).ok();
        anyhow!("{fault:#}; `shoal logs` has what it said")
    })
}

/// Parses a hook's output. Errors never quote the output, since it holds secrets.
fn parse(text: &str) -> Result<Variables> {
    const FORM: &str = "it must print NAME=VALUE lines, with no `export`, or a JSON object of text";
    let variables: Variables = if text.trim_start().starts_with('{') {
        serde_json::from_str(text).ok().context(FORM)?
    } else {
        let pair = |(line, number): (&str, usize)| {
            let pair = line.split_once('=').filter(|(name, value)| is_variable(name, value));
            let (name, value) = pair.with_context(|| format!("line {number} is wrong; {FORM}"))?;
            Ok((name.into(), value.into()))
        };
        let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        lines.map(pair).collect::<Result<_>>()?
    };
    ensure!(!variables.is_empty(), "it gave no variable; {FORM}");
    ensure!(
        variables.iter().all(|(name, value)| is_variable(name, value)),
        "it printed a name or a value that no variable can have"
    );
    Ok(variables)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn output_is_read_or_refused_without_being_quoted() {
        for text in ["\r\nA=b=c\r\n", r#"{"A": "b=c"}"#] {
            assert_eq!(parse(text).expect(text)["A"], "b=c");
        }
        for (text, cause) in
            [("A=b\nexport B=hunter2", "line 2"), ("\n", "no variable"), ("{hunter2", "JSON")]
        {
            let error = format!("{:#}", parse(text).expect_err(text));
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
