//! Reads why QEMU ended from its output, which is the guest's console too.
//!
//! Any reader sees a report, and a guest can print lines that look like QEMU's. So the output is
//! quoted only if QEMU refused to start the guest.

use shoal_sdk::agent::{Exit, Job};
use shoal_sdk::provider::{Error, Report, Result, State, Vm};

use crate::{bridge, ports};

const TAIL_BYTES: u32 = 1024;
/// Output longer than this is more than QEMU prints when it refuses to start, so is not quoted.
const REFUSAL_BYTES: u64 = 4096;

pub(crate) fn report(vm: &Vm, job: &Job, exit: Exit) -> Result<Report> {
    let tail = job.tail(TAIL_BYTES)?;
    let failed = |message: String| Ok(Report::new(State::Failed, message));
    match exit {
        // QEMU returns 0 after SIGTERM too, and only its last words tell that from a shutdown.
        Exit::Code(0)
            if last_qemu_message(&tail).is_some_and(|it| it.contains("terminating on signal")) =>
        {
            return failed("QEMU was told to end, by a signal on its host".into());
        }
        Exit::Code(0) => return Ok(Report::new(State::Stopped, "the guest shut down")),
        Exit::Code(_) => {}
        Exit::Signal(_) | Exit::Unknown => return failed(format!("QEMU {exit}")),
    }
    let may_quote = !vm.has_run && job.read(0, 0)?.total <= REFUSAL_BYTES;
    let obstacle = ports::conflict(&tail).or_else(|| bridge::refusal(&tail, may_quote));
    if let Some(cause) = obstacle.filter(|_| exit == Exit::Code(1)) {
        return Err(if vm.has_run { Error::Failed(cause) } else { Error::NoRoom(cause) });
    }
    failed(match last_qemu_message(&tail).filter(|_| may_quote) {
        Some(line) => line.trim().into(),
        None => format!("QEMU {exit}; `shoal logs {}` has its last words", vm.name),
    })
}

fn last_qemu_message(output: &str) -> Option<&str> {
    output.lines().rev().find_map(|line| line.find("qemu").map(|at| &line[at..]))
}
