//! Appends to a file, leaving holes for zeros, and stops before the disk is full.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use shoal_model::Size;
use shoal_os::files::{create_private_dir, open_private};
use shoal_os::machine::{disk_mib, free_disk_mib};

use super::Failure;

const BLOCK_BYTES: usize = 4096;
/// A download leaves a tenth of the disk free, up to this much.
const MAX_RESERVE_MIB: u64 = 2048;
/// How much is written between checks of free space, which guests and other downloads also take.
const CHECK_GAP_BYTES: u64 = 1 << 20;

pub(super) struct SparseFile {
    file: File,
    folder: PathBuf,
    length: u64,
    /// How much was written since it was opened, without the holes.
    stored: u64,
    /// The value of `stored` past which the free space must be measured.
    checked_until: u64,
}

impl SparseFile {
    /// Opens or makes the file, to go on at its end.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path).to_owned();
        create_private_dir(&folder)?;
        let file = open_private(path)?;
        Ok(Self { length: file.metadata()?.len(), file, folder, stored: 0, checked_until: 0 })
    }

    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn stored(&self) -> u64 {
        self.stored
    }

    pub(super) fn disk_size(&self) -> io::Result<Size> {
        Ok(Size { mib: disk_mib(&self.folder)? })
    }

    pub(super) fn clear(&mut self) -> io::Result<()> {
        self.length = 0;
        self.file.set_len(0)
    }

    pub(super) fn append(&mut self, mut data: &[u8]) -> Result<(), Failure> {
        let mut ends_in_hole = false;
        while !data.is_empty() {
            let (is_hole, length) = first_run(data, self.length);
            let (run, rest) = data.split_at(length);
            if !is_hole {
                self.check_space(length as u64)?;
                self.file.write_all_at(run, self.length)?;
            }
            (data, ends_in_hole) = (rest, is_hole);
            self.length += length as u64;
        }
        if ends_in_hole {
            self.file.set_len(self.length)?;
        }
        Ok(())
    }

    fn check_space(&mut self, bytes: u64) -> Result<(), Failure> {
        self.stored += bytes;
        if self.stored > self.checked_until {
            let reserve = Size { mib: (disk_mib(&self.folder)? / 10).min(MAX_RESERVE_MIB) };
            let spare_mib = free_disk_mib(&self.folder)?.saturating_sub(reserve.mib);
            if spare_mib < (bytes + CHECK_GAP_BYTES).div_ceil(1 << 20) {
                return Err(Failure::Reserve(reserve));
            }
            self.checked_until = self.stored + CHECK_GAP_BYTES;
        }
        Ok(())
    }
}

/// Returns whether `data` starts with a block of zeros, and the length in bytes of the run of like
/// blocks. Runs end on the file's block boundaries, since only a whole block can be a hole.
fn first_run(data: &[u8], offset: u64) -> (bool, usize) {
    static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];
    let into_block = usize::try_from(offset % BLOCK_BYTES as u64).unwrap_or(0);
    let (first, rest) = data.split_at(data.len().min(BLOCK_BYTES - into_block));
    let is_hole = ZEROS.starts_with(first);
    let alike = rest.chunks(BLOCK_BYTES).take_while(|block| ZEROS.starts_with(block) == is_hole);
    (is_hole, first.len() + alike.map(<[u8]>::len).sum::<usize>())
}
