//! Takes a file out of xz, zstd or gzip, and out of a tar archive that holds nothing else.
//!
//! The kind is read from the first bytes, since a URL need not have a suffix.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::Path;

use shoal_model::{Size, clip};

use super::sparse::SparseFile;
use super::{Failure, Progress};

const BUFFER_BYTES: usize = 1 << 20;
/// The base-2 logarithm of a decoder's largest window: 256 MiB, four times what `xz -9` needs.
const WINDOW_LOG: u32 = 28;
/// The limit on all of a tar archive but its file, since the headers are read into memory.
const TAR_OVERHEAD_BYTES: u64 = 16 << 20;

/// The most that a download may unpack to: an allowance, and a multiple of its own size.
struct SizeLimit {
    allowance: u64,
    ratio: u64,
}

/// The limit on unpacked data, without holes. An installed system compresses by less than ten
/// times, so data past this limit is a bomb.
const DATA_LIMIT: SizeLimit = SizeLimit { allowance: 256 << 20, ratio: 100 };
/// The limit on the unpacked length, with holes. Zeros take no space, and a raw disk may be nearly
/// all zeros. They still take time.
const LENGTH_LIMIT: SizeLimit = SizeLimit { allowance: 16 << 30, ratio: 500 };

impl SizeLimit {
    fn check(&self, bytes: u64, packed_bytes: u64) -> Result<(), Failure> {
        let most = self.allowance.saturating_add(packed_bytes.saturating_mul(self.ratio));
        if bytes <= most {
            return Ok(());
        }
        let most = Size { mib: most >> 20 };
        Err(Failure::Unusable(format!(
            "its {packed_bytes} bytes unpack to more than {most}, which is taken for a decompression bomb"
        )))
    }
}

/// Unpacks `from` into `to`. Returns false, and writes nothing, if the file is not packed.
pub(super) fn unpack(from: &Path, to: &Path, progress: &mut Progress) -> Result<bool, Failure> {
    let packed = File::open(from)?;
    let (head, source) = peek(BufReader::with_capacity(128 << 10, &packed))?;
    let (kind, decoder): (_, Box<dyn Read>) = match head[..] {
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            // The decoder needs a little beside its window.
            let limit_kib = (1 << (WINDOW_LOG - 10)) + 1024;
            ("xz", Box::new(lzma_rust2::XzReader::new_mem_limit(source, true, limit_kib)))
        }
        // The second pattern is a skippable frame, which `pzstd` writes first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::new(source)?;
            decoder.window_log_max(WINDOW_LOG)?;
            ("zstd", Box::new(decoder))
        }
        [0x1f, 0x8b, 8, ..] => ("gzip", Box::new(flate2::read::MultiGzDecoder::new(source))),
        _ if is_tar(&head) => ("tar", Box::new(source)),
        _ => return Ok(false),
    };
    let mut file = SparseFile::open(to)?;
    file.clear()?;
    let packed_bytes = packed.metadata()?.len();
    let mut output = Output { file, kind, packed: &packed, packed_bytes, progress };
    match peek(decoder).map_err(unpack_failure(kind))? {
        (head, content) if is_tar(&head) => output.copy_only_member(content)?,
        (_, content) => output.copy(content)?,
    }
    match output.file.stored() {
        0 => Err(Failure::Unusable("it unpacks to nothing but zeros".into())),
        _ => Ok(true),
    }
}

/// A stream's first bytes, and the whole stream.
fn peek(mut stream: impl Read) -> io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    stream.by_ref().take(512).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(stream)))
}

fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

/// Returns a function that turns a read error in `kind` data into a failure.
fn unpack_failure(kind: &str) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::Unusable(match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("its {kind} data is cut short"),
            _ => format!("its {kind} data cannot be unpacked: {error}"),
        })
    }
}

struct Output<'a> {
    file: SparseFile,
    kind: &'static str,
    /// The packed file, whose read position gives the progress.
    packed: &'a File,
    packed_bytes: u64,
    progress: &'a mut Progress,
}

impl Output<'_> {
    fn copy(&mut self, mut content: impl Read) -> Result<(), Failure> {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let length @ 1.. = content.read(&mut buffer).map_err(unpack_failure(self.kind))? {
            self.file.append(&buffer[..length])?;
            DATA_LIMIT.check(self.file.stored(), self.packed_bytes)?;
            LENGTH_LIMIT.check(self.file.length(), self.packed_bytes)?;
            let percent = self.packed.stream_position()? * 100 / self.packed_bytes;
            self.progress.say(format!("unpacking {percent}%"));
        }
        Ok(())
    }

    /// Copies the only file of a tar archive. No name in the archive is ever used as a path.
    fn copy_only_member(&mut self, content: impl Read) -> Result<(), Failure> {
        let refuse = |why: String| Err(Failure::Unusable(format!("it is a tar archive {why}")));
        let (budget, unpack_failure) = (Cell::new(TAR_OVERHEAD_BYTES), unpack_failure(self.kind));
        let mut archive = tar::Archive::new(LimitedReader { stream: content, budget: &budget });
        let mut first = None;
        for member in archive.entries().map_err(&unpack_failure)? {
            let member = member.map_err(&unpack_failure)?;
            let (kind, size) = (member.header().entry_type(), member.size());
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let name = clip(String::from_utf8_lossy(&member.path_bytes()).into_owned(), 80);
            if let Some(first) = &first {
                return refuse(format!("of several files ({first:?}, {name:?}), not of one disk"));
            }
            if !kind.is_file() && !kind.is_gnu_sparse() {
                return refuse(format!("that begins with {name:?}, which is no disk"));
            }
            if name.contains("GNUSparseFile.") {
                return refuse("in the sparse pax format, which shoal does not read".into());
            }
            LENGTH_LIMIT.check(size, self.packed_bytes)?;
            let left = budget.replace(u64::MAX);
            self.copy(member)?;
            budget.set(left);
            if self.file.length() < size {
                return refuse("that is cut short".into());
            }
            first = Some(name);
        }
        // The compression's own check comes after the archive's end.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(unpack_failure)?;
        first.map_or_else(|| refuse("with no file".into()), |_| Ok(()))
    }
}

/// A stream that fails once it has given as many bytes as its budget, which may change meanwhile.
struct LimitedReader<'a, R> {
    stream: R,
    budget: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        let left = self.budget.get().checked_sub(length as u64);
        self.budget.set(left.ok_or_else(|| io::Error::other("its tar headers are too long"))?);
        Ok(length)
    }
}
