//! One log across boots, of what `tart run` printed and what the guest wrote to its serial port.
//!
//! Those are two jobs, so that nothing which a guest prints can pass for tart's own words.

use shoal_sdk::agent::{Fault, Job};
use shoal_sdk::provider::{Chunk, Error, Result, Vm};

use crate::jobs;

/// A cursor is `BOOT:OFFSET`, with a second offset once the serial port has been read.
#[derive(Default)]
struct Cursor {
    boot: u32,
    offsets: [u64; 2],
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let (boot, offsets) = text.split_once(':')?;
        let (run, serial) = offsets.split_once(':').unwrap_or((offsets, "0"));
        Some(Self { boot: boot.parse().ok()?, offsets: [run.parse().ok()?, serial.parse().ok()?] })
    }

    fn text(&self) -> String {
        match self.offsets {
            [run, 0] => format!("{}:{run}", self.boot),
            [run, serial] => format!("{}:{run}:{serial}", self.boot),
        }
    }
}

pub(crate) fn read(vm: &Vm, cursor: Option<&str>, max_bytes: u32) -> Result<Chunk> {
    let parse = |text| {
        Cursor::parse(text).ok_or_else(|| Error::Invalid(format!("{text:?} is not a cursor")))
    };
    let mut cursor = cursor.map(parse).transpose()?.unwrap_or_default();
    for boot in jobs::boots(vm)? {
        if boot < cursor.boot {
            continue;
        } else if boot > cursor.boot {
            cursor = Cursor { boot, offsets: [0; 2] };
        }
        // Read the guest's output first, since most of tart's is about how the boot ended.
        for (at, job) in [(1, jobs::serial(vm, boot)), (0, jobs::run(vm, boot))] {
            let chunk = match job.read(cursor.offsets[at], max_bytes) {
                // The VM has no serial port, or the job has been removed since it was listed.
                Err(Fault::NotFound(_)) => continue,
                outcome => outcome?,
            };
            cursor.offsets[at] = chunk.next;
            if !chunk.data.is_empty() {
                return Ok(Chunk::new(chunk.data, cursor.text()));
            }
        }
    }
    Ok(Chunk::new([], cursor.text()))
}

/// The port in tart's line `VNC server is running at vnc://:PASSWORD@127.0.0.1:PORT`.
pub(crate) fn vnc_port(run: &Job) -> Result<Option<u16>> {
    let start = run.read(0, jobs::TAIL_BYTES)?.data;
    let start = String::from_utf8_lossy(&start);
    let url = start.lines().find_map(|line| line.strip_prefix("VNC server is running at "));
    Ok(url.and_then(|url| url.rsplit_once(':')?.1.parse().ok()))
}
