//! Says which VMs and disks a request destroys.

use serde::Deserialize;
use serde_json::Value;
use shoal_model::loss::Loss;

use super::plain;

const NAMES_IN_A_LINE: usize = 8;

/// Returns the losses that an object's status lists.
pub(crate) fn losses_of(object: &Value) -> Vec<Loss> {
    Vec::deserialize(&object["status"]["destroys"]).unwrap_or_default()
}

/// A line for each cause, to go under the line of the request. Each begins with a newline.
pub(crate) fn loss_lines(losses: &[Loss], dry_run: bool) -> String {
    let mut groups = Vec::<(&Loss, Vec<String>)>::new();
    for loss in losses {
        let name = format!("{} on {}", loss.vm, loss.host);
        match groups.iter_mut().find(|(it, _)| (&it.reason, it.busy) == (&loss.reason, loss.busy)) {
            Some((_, names)) => names.push(name),
            None => groups.push((loss, vec![name])),
        }
    }
    // Split each group, so that a large pool does not make one endless line.
    let groups = groups
        .iter()
        .flat_map(|(loss, names)| names.chunks(NAMES_IN_A_LINE).map(move |some| (*loss, some)));
    let line = |(Loss { reason, busy, .. }, names): (&Loss, &[String])| {
        let verb = if dry_run { "would destroy" } else { "destroys" };
        let rest = match (names.len(), busy) {
            (1, false) => "with its disk",
            (1, true) => "with its disk, once it has finished",
            (_, false) => "with their disks",
            (_, true) => "with their disks, once they have finished",
        };
        let gap = if reason.is_empty() { "" } else { ": " };
        format!("\n  {}", plain(&format!("{verb} {}, {rest}{gap}{reason}", names.join(", "))))
    };
    groups.map(line).collect()
}
