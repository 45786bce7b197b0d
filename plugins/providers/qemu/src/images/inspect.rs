//! Tells a disk that can boot from a file that cannot.
//!
//! A pulled file's format is read from its first bytes and never left to QEMU, which would open any
//! file of the host that an image names, and show it to the guest.

use std::time::Duration;

use serde::Deserialize;
use shoal_sdk::agent::{Exit, Fault, Output, files};
use shoal_sdk::provider::{Error, Result};

use crate::disk;

/// Enough for a GPT's partitions, and an ISO's first descriptor.
const HEAD_BYTES: u32 = 34 << 10;
const SECTOR_BYTES: u64 = 512;
/// The limit on one run of `qemu-img`. Both `check` and `map` must end within the minute that a
/// provider's call has.
const TOOL_TIMEOUT: Duration = Duration::from_secs(20);

/// The mark of a kind of file, its offset, and what to call such a file.
type Signature = (usize, &'static [u8], &'static str);

/// Files that QEMU would take for raw disks, and never boot.
const ARCHIVES: [Signature; 8] = [
    (0, b"\xfd7zXZ", "an xz archive"),
    (0, b"\x1f\x8b\x08", "a gzip archive"),
    (0, b"\x28\xb5\x2f\xfd", "a zstd archive"),
    (0, b"PK\x03\x04", "a zip archive"),
    (4, b"1AY&SY", "a bzip2 archive"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive"),
    (0, b"\x04\x22\x4d\x18", "an lz4 archive"),
    (257, b"ustar", "a tar archive or an OVA"),
];
const PROGRAMS: [Signature; 3] = [
    (0, b"\x7fELF", "a program or a kernel"),
    (0x202, b"HdrS", "a Linux kernel"),
    (0x38, b"ARM\x64", "a Linux kernel"),
];
/// Disks that may name other files, in ways that are not checked here.
const OTHER_FORMATS: [Signature; 9] = [
    (0, b"KDMV", "a VMDK"),
    (0, b"# Disk DescriptorFile", "a VMDK"),
    (0, b"vhdxfile", "a VHDX"),
    (0, b"conectix", "a dynamic VHD"),
    (64, b"\x7f\x10\xda\xbe", "a VDI"),
    (0, b"QED\0", "a QED image"),
    (0, b"QFI\xfb\0\0\0\x01", "a qcow of version 1"),
    (0, b"WithoutFreeSpace", "a Parallels image"),
    (0, b"WithouFreSpacExt", "a Parallels image"),
];

/// The format as QEMU names it, or why the file is no usable disk and what to do.
pub(crate) type Verdict = Result<&'static str, String>;

/// A file's first bytes. What lies past its end reads as absent.
struct FileHeader {
    bytes: Vec<u8>,
    file_length: u64,
}

impl FileHeader {
    fn read(path: &str) -> Result<Self> {
        Ok(Self {
            bytes: files::read_at(path, 0, HEAD_BYTES)?,
            file_length: files::stat(path)?.length,
        })
    }

    fn has(&self, at: usize, mark: &[u8]) -> bool {
        self.bytes.get(at..).is_some_and(|rest| rest.starts_with(mark))
    }

    fn kind(&self, marks: &[Signature]) -> Option<&'static str> {
        marks.iter().find(|(at, mark, _)| self.has(*at, mark)).map(|(.., kind)| *kind)
    }

    fn big_endian(&self, at: usize, length: usize) -> u64 {
        self.bytes.iter().skip(at).take(length).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    }

    fn little_endian(&self, at: usize, length: usize) -> u64 {
        let bytes = self.bytes.iter().skip(at).take(length);
        bytes.rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
    }

    fn is_qcow2(&self) -> bool {
        self.has(0, b"QFI\xfb")
    }

    fn has_boot_sector(&self) -> bool {
        self.has(510, b"\x55\xaa")
    }

    /// What kind of file this is, if a server or a failed copy has left it in place of a disk.
    fn non_disk_kind(&self) -> Option<&'static str> {
        let text = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.bytes);
        let is_text =
            text.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        match text.trim_ascii_start() {
            _ if self.bytes.is_empty() => Some("empty"),
            [b'<', ..] if is_text => Some("a web page"),
            _ if is_text && !self.file_length.is_multiple_of(SECTOR_BYTES) => Some("text"),
            _ => self.kind(&PROGRAMS),
        }
    }

    /// Where a raw disk's last partition ends, if it has a table.
    fn partitions_end(&self) -> Option<u64> {
        let sectors = if self.has(512, b"EFI PART") && self.little_endian(512 + 72, 8) == 2 {
            let (count, size) = (self.little_endian(512 + 80, 4), self.little_endian(512 + 84, 4));
            let entries =
                (1024..).step_by(size.clamp(128, 4096) as usize).take(count.min(128) as usize);
            let used = entries.filter(|at| self.little_endian(*at, 8) != 0);
            used.map(|at| self.little_endian(at + 40, 8).saturating_add(1)).max()
        } else {
            let entries = (446..510).step_by(16);
            // A boot sector with no table has code there, which seldom passes for four flags.
            let is_table =
                self.has_boot_sector() && entries.clone().all(|at| self.bytes[at] & 0x7f == 0);
            let used = entries.filter(|at| is_table && !matches!(self.bytes[at + 4], 0 | 0xee));
            used.map(|at| self.little_endian(at + 8, 4) + self.little_endian(at + 12, 4)).max()
        };
        sectors.map(|sectors| sectors.saturating_mul(SECTOR_BYTES))
    }

    fn verdict(&self) -> Verdict {
        if let Some(kind) = self.kind(&ARCHIVES).or(self.kind(&OTHER_FORMATS)) {
            return Err(format!(
                "it is {kind}; use a qcow2 or raw image, which may be packed once by xz, zstd or gzip"
            ));
        }
        if self.is_qcow2() {
            return self.qcow2_flaw().map_or(Ok("qcow2"), Err);
        }
        if let Some(kind) = self.non_disk_kind() {
            return Err(format!("it is {kind}, not a disk; check the URL"));
        }
        if self.has(32769, b"CD001") && !self.has_boot_sector() && !self.has(512, b"EFI PART") {
            return Err("it is an ISO that cannot boot as a disk; use a cloud image".into());
        }
        match self.partitions_end() {
            Some(end) if end > self.file_length => {
                Err(self.truncation_message("partitions end", end))
            }
            _ => Ok("raw"),
        }
    }

    fn qcow2_flaw(&self) -> Option<String> {
        let has_data_file = self.big_endian(4, 4) > 2 && self.big_endian(72, 8) & 4 != 0;
        let table_end = self.big_endian(40, 8).saturating_add(self.big_endian(36, 4) * 8);
        if self.big_endian(8, 8) != 0 || has_data_file {
            Some("it refers to another file; make it whole with `qemu-img convert`".into())
        } else if self.big_endian(32, 4) != 0 {
            Some("it is encrypted; decrypt it with `qemu-img convert`".into())
        } else {
            (table_end > self.file_length).then(|| self.truncation_message("tables end", table_end))
        }
    }

    fn truncation_message(&self, what: &str, end: u64) -> String {
        format!(
            "it is cut short: its {what} at byte {end}, and it has {}; publish it again",
            self.file_length
        )
    }
}

/// What the first bytes of a file in the provider's folder say of it. This runs no program.
pub(crate) fn first_bytes(path: &str) -> Result<Verdict> {
    Ok(FileHeader::read(path)?.verdict())
}

/// The file that a qcow2 in the provider's folder is an overlay of. None if it is absent or whole.
pub(super) fn backing_file(path: &str) -> Result<Option<String>> {
    let head = match files::read_at(path, 0, 4096) {
        Err(Fault::NotFound(_)) => return Ok(None),
        bytes => FileHeader { bytes: bytes?, file_length: 0 },
    };
    let (at, length) = (head.big_endian(8, 8) as usize, head.big_endian(16, 4) as usize);
    let name = head.bytes.get(at..at.saturating_add(length)).filter(|_| head.is_qcow2() && at > 0);
    Ok(name.map(|name| String::from_utf8_lossy(name).into_owned()))
}

/// Like [`first_bytes`], and has QEMU check a qcow2's tables too.
pub(super) fn pulled(path: &str) -> Result<Verdict> {
    let head = FileHeader::read(path)?;
    let verdict = head.verdict();
    if verdict != Ok("qcow2") {
        return Ok(verdict);
    }
    let check = match run_on_qcow2("check", path) {
        // A check that does not finish says nothing against an image whose checksum is right.
        Err(Error::TryAgain(cause)) if cause.contains("it was killed after") => {
            shoal_sdk::warn!("{path} is taken unchecked: {cause}");
            return Ok(verdict);
        }
        outcome => outcome?,
    };
    let said = String::from_utf8_lossy(&check.stderr).replace(path, "the image");
    let flaw =
        said.lines().find(|line| line.starts_with("ERROR") || line.contains("Could not open"));
    match (check.exit, flaw) {
        // 3 is for leaked clusters, which only waste space.
        (Exit::Code(0 | 3), _) => {}
        (Exit::Code(2), _) | (_, Some(_)) => {
            let flaw = flaw.unwrap_or("its tables are corrupt");
            return Ok(Err(format!(
                "it is a damaged or truncated qcow2 ({flaw}); publish it again"
            )));
        }
        (exit, None) => {
            shoal_sdk::warn!("{path} is taken unchecked, since qemu-img {exit}: {said}")
        }
    }
    Ok(match data_end(path) {
        Some(end) if end > head.file_length => Err(head.truncation_message("data ends", end)),
        _ => verdict,
    })
}

/// Where a qcow2's uncompressed data ends, since `check` forgives a last cluster that is cut. None
/// if the map is too large to read.
fn data_end(path: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Extent {
        length: u64,
        offset: Option<u64>,
    }
    let extents: Vec<Extent> =
        serde_json::from_slice(&run_on_qcow2("map", path).ok()?.stdout).ok()?;
    extents.iter().filter_map(|extent| Some(extent.offset? + extent.length)).max()
}

fn run_on_qcow2(verb: &str, path: &str) -> Result<Output> {
    disk::run_tool(&[verb, "--force-share", "--output=json", "-f", "qcow2", path], TOOL_TIMEOUT)
}

/// Refuses an archive in `image_dirs`. The host's owner put the file there, so QEMU may read
/// whatever else it is.
pub(crate) fn local(path: &str) -> Result<()> {
    let Some(kind) = FileHeader::read(path)?.kind(&ARCHIVES) else { return Ok(()) };
    let advice = "unpack it, since only an image from a URL is unpacked for you";
    Err(Error::invalid("image", format!("{path} is {kind}; {advice}")))
}
