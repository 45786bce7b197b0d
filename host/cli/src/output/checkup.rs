//! Prints what `doctor` found: a row for each check, with advice on fixing it below.

use shoal_model::checkup::{Check, Checkup, Grade};

use super::tables::table;

pub(crate) fn checkup(checkup: &Checkup) -> String {
    table(checkup.checks.iter().flat_map(rows))
}

fn rows(Check { topic, subject, verdict, message, mend }: &Check) -> Vec<[String; 3]> {
    let verdict = match verdict {
        Grade::Ok => "ok",
        Grade::Warning => "warning",
        Grade::Fault => "FAULT",
    };
    let what = subject.as_ref().map_or_else(|| topic.clone(), |name| format!("{topic} {name}"));
    let mut head = [verdict.to_owned(), what];
    let lines =
        message.lines().map(String::from).chain(mend.iter().map(|it| format!("mend: {it}")));
    let row = |line| {
        let [verdict, what] = std::mem::take(&mut head);
        [verdict, what, line]
    };
    lines.map(row).collect()
}
