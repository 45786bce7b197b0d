//! What the command line says of itself.

use std::collections::BTreeSet;

use super::shoal;

/// The lines under a heading of a page of help.
fn section<'a>(page: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = page.lines().skip_while(move |line| *line != heading).skip(1);
    lines.take_while(|line| !line.is_empty())
}

/// Each command, as its words after `shoal`, with its help.
pub(crate) fn help_pages() -> Vec<(String, String)> {
    let (mut pages, mut unread) = (Vec::new(), vec![String::new()]);
    while let Some(command) = unread.pop() {
        let page = shoal().env("COLUMNS", "100").ok(&format!("{command} -h"));
        let names = section(&page, "Commands:").filter(|line| !line.starts_with("   "));
        let names = names.filter_map(|line| line.split_whitespace().next());
        let inner = names.filter(|name| *name != "help").map(|name| format!("{command} {name}"));
        unread.extend(inner.map(|command| command.trim().to_owned()));
        pages.push((command, page));
    }
    pages.sort();
    pages
}

/// What a script may rely on in a page of help: flags, variables, defaults and choices.
pub(crate) fn words_of(page: &str) -> BTreeSet<String> {
    let options = page.lines().map(|line| line.trim_start().split("  ").next().unwrap());
    let flags =
        options.filter(|line| line.starts_with('-')).flat_map(|line| line.split([',', ' ']));
    let mut words = BTreeSet::from_iter(flags.filter(|it| it.starts_with('-')).map(String::from));
    let text = Vec::from_iter(page.split_whitespace()).join(" ");
    for label in ["[env: ", "[default: ", "[possible values: "] {
        let lists = text.split(label).skip(1).map(|rest| rest.split(']').next().unwrap());
        let values = lists.flat_map(|list| list.split(", ")).filter(|value| !value.contains(' '));
        words.extend(values.map(|value| format!("{label}{value}]")));
    }
    words
}
