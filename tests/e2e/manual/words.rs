//! What every page mentions is there: commands, flags and links.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::harness::{help_pages, in_checkout, words_of};

fn pages() -> Vec<(PathBuf, String)> {
    let files = ["", "docs", "docs/providers"].map(|it| fs::read_dir(in_checkout(it)).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// What follows `shoal`, in each span of code and each line of shell.
fn uses(page: &str) -> impl Iterator<Item = &str> {
    let spans = page.split("`shoal ").skip(1).map(|rest| rest.split('`').next().unwrap());
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines = blocks.flat_map(str::lines).map(|line| line.split(" #").next().unwrap());
    let commands = lines.flat_map(|line| line.split(['|', '(', '&'])).map(str::trim);
    spans.chain(commands.filter_map(|it| it.trim_start_matches("sudo ").strip_prefix("shoal ")))
}

#[test]
fn every_command_and_flag_exists() {
    let (help, mut count) = (BTreeMap::from_iter(help_pages()), 0);
    for (path, page) in pages() {
        for line in uses(&page) {
            let words =
                line.split_whitespace().take_while(|word| !["--", "|", "&&"].contains(word));
            let words = Vec::from_iter(words.map(|word| word.trim_matches(['[', ']', ')'])));
            // Only global flags, each with a value, come before the command.
            let start =
                words.chunks(2).take_while(|pair| pair[0].starts_with("--")).flatten().count();
            let command = [2, 1].into_iter().find_map(|length| {
                help.get_key_value(&words.get(start..start + length)?.join(" "))
            });
            let (command, page) = match command {
                Some(found) => found,
                None if start == words.len() => help.get_key_value("").unwrap(),
                None => panic!("{path:?}: shoal {line}"),
            };
            let is_whole =
                !page.contains("\nCommands:\n") || command.is_empty() || words.len() == start + 1;
            assert!(is_whole, "{path:?}: shoal {line}");
            let flags = words_of(page);
            for flag in words.iter().filter(|word| word.starts_with('-') && word.len() > 1) {
                assert!(flags.contains(flag.split('=').next().unwrap()), "{path:?}: shoal {line}");
            }
            count += 1;
        }
    }
    assert!(count > 100, "{count}");
}

#[test]
fn every_link_leads_to_a_page_and_its_heading() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        kept.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, page) in pages() {
        let prose = String::from_iter(page.split("```").step_by(2));
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{path:?}: {link}");
            if !heading.is_empty() {
                let text = fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|line| anchor(line) == heading), "{path:?}: {link}");
            }
        }
    }
}
