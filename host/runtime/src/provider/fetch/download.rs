//! Brings a file's bytes from a server, asking again from where each reply broke off.
//!
//! The checksum has the last word, so bytes that were kept are never trusted: if the whole does
//! not match, the download is made once more from its start.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use http::header::{
    CONTENT_RANGE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, LOCATION, RANGE, TRANSFER_ENCODING,
};
use http::{Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use ring::digest::Context;
use shoal_model::chain;
use shoal_os::files::write_atomically;
use tokio::runtime::Handle;
use url::{Position, Url};

use super::sparse::SparseFile;
use super::{Checksum, Failure, Progress, Source};
use crate::provider::bindings::shoal::plugin::faults::Fault;
use crate::provider::web::{Version, Web};

const MAX_REDIRECTS: usize = 10;
/// The bounds of how long a connection may be silent before another is tried.
const MIN_STALL_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STALL_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Headers that are sent unless the provider gives its own. Some mirrors refuse a client that has
/// no name.
const USUAL_HEADERS: [(&str, &str); 3] = [
    ("user-agent", concat!("shoal/", env!("CARGO_PKG_VERSION"))),
    ("accept", "*/*"),
    ("accept-encoding", "identity"),
];

pub(super) struct Download<'a> {
    pub(super) web: Web,
    pub(super) source: &'a Source,
    pub(super) wanted: &'a Checksum,
    /// The file that says which server sent the kept bytes, and what it called their version.
    pub(super) validator: &'a Path,
    /// How long to keep retrying without new bytes. With `None`, the first fruitless try is the
    /// last.
    pub(super) timeout: Option<Duration>,
    pub(super) runtime: &'a Handle,
}

/// The bytes so far, and their running sum.
struct PartialDownload {
    file: SparseFile,
    hasher: Context,
    /// Whether they came in more than one reply, and so perhaps from different files.
    is_pieced: bool,
}

impl PartialDownload {
    fn open(path: &Path, wanted: &Checksum) -> io::Result<Self> {
        let (file, mut hasher) = (SparseFile::open(path)?, wanted.hasher());
        let (mut kept, mut buffer) = (File::open(path)?, vec![0; 256 << 10]);
        while let length @ 1.. = kept.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(Self { file, hasher, is_pieced: false })
    }

    fn clear(&mut self) -> io::Result<()> {
        (self.hasher, self.is_pieced) = (Context::new(self.hasher.algorithm()), false);
        self.file.clear()
    }
}

impl Download<'_> {
    /// Returns once the file at `path` has the checksum.
    pub(super) fn complete(&self, path: &Path, progress: &mut Progress) -> Result<(), Failure> {
        let mut partial = PartialDownload::open(path, self.wanted)?;
        let (mut furthest, mut advanced_at) = (partial.file.length(), Instant::now());
        let (mut pause, mut has_started_over) = (FIRST_PAUSE, false);
        let is_whole = |partial: &PartialDownload| Checksum::of(&partial.hasher) == *self.wanted;
        while !is_whole(&partial) {
            let cause = match self.attempt(&mut partial, progress) {
                _ if is_whole(&partial) => break,
                Ok(()) if partial.is_pieced && !has_started_over => {
                    partial.clear()?;
                    (furthest, advanced_at, has_started_over) = (0, Instant::now(), true);
                    continue;
                }
                Ok(()) => {
                    let found = Checksum::of(&partial.hasher);
                    return Err(Failure::Mismatch { found, wanted: self.wanted.clone() });
                }
                Err(Failure::Interrupted(cause)) => cause,
                Err(failure) => return Err(failure),
            };
            // Bytes that a server sends again, because it ignores ranges, are no progress.
            if partial.file.length() > furthest {
                (furthest, advanced_at, pause) =
                    (partial.file.length(), Instant::now(), FIRST_PAUSE);
            } else {
                let left = self.timeout.unwrap_or_default().saturating_sub(advanced_at.elapsed());
                if left.is_zero() {
                    return Err(Failure::Interrupted(cause));
                }
                progress.say(format!("{cause}; trying again"));
                pause = (pause * 2).min(LONGEST_PAUSE).min(left);
            }
            std::thread::sleep(pause);
        }
        Ok(())
    }

    /// Asks for the rest, and appends it. `Ok` means that the server has no more.
    fn attempt(
        &self,
        partial: &mut PartialDownload,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let offset = partial.file.length();
        let (url, response) = self.request(offset)?;
        let total = match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => {
                partial.is_pieced = true;
                return Ok(());
            }
            StatusCode::PARTIAL_CONTENT => match content_range(&response) {
                Some((start, total)) if start == offset => {
                    partial.is_pieced |= offset > 0;
                    total
                }
                _ => {
                    partial.clear()?;
                    return Err(Failure::Interrupted("the server sent the wrong range".into()));
                }
            },
            status if status.is_success() => {
                partial.clear()?;
                response.body().size_hint().exact()
            }
            status => {
                let cause = format!("the server answered {status}");
                let is_transient = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
                return Err(if is_transient {
                    Failure::Interrupted(cause)
                } else {
                    Failure::Refused(cause)
                });
            }
        };
        self.keep_validator(&url, &response);
        // Without such a marker, a reply that was cut off looks the same as a complete one.
        let marks_its_end = response.version() >= http::Version::HTTP_2
            || response.headers().contains_key(TRANSFER_ENCODING);
        self.receive(response.into_body(), total, partial, progress)?;
        let length = partial.file.length();
        match total.map_or(marks_its_end || length == offset, |total| length >= total) {
            true => Ok(()),
            false => Err(Failure::Interrupted("the server's reply ended early".into())),
        }
    }

    fn receive(
        &self,
        mut body: Incoming,
        total: Option<u64>,
        partial: &mut PartialDownload,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        // Zeros take no space, so the free-space check alone would never stop an endless run of
        // them.
        let disk = partial.file.disk_size()?;
        let check_length = |length: u64| match length >> 20 > disk.mib {
            true => {
                Err(Failure::Refused(format!("it is larger than this host's whole disk of {disk}")))
            }
            false => Ok(()),
        };
        total.map_or(Ok(()), check_length)?;
        while let Some(frame) = self.wait(body.frame(), "the download stalled")? {
            let broken = |error| format!("the download broke off: {}", chain(&error));
            let Ok(data) = frame.map_err(broken).map_err(Failure::Interrupted)?.into_data() else {
                continue;
            };
            partial.file.append(&data)?;
            partial.hasher.update(&data);
            let length = partial.file.length();
            check_length(length)?;
            match total.and_then(|total| (length * 100).checked_div(total)) {
                Some(percent) => progress.say(format!("{percent}%")),
                None => progress.say(format!("{}MiB", length >> 20)),
            }
        }
        Ok(())
    }

    /// Requests the file from `offset`, following redirects. Begins at the first URL each time,
    /// since a mirror may have gone, or a signed link expired.
    fn request(&self, offset: u64) -> Result<(Url, Response<Incoming>), Failure> {
        let bad_url = |error| Failure::Refused(format!("the server redirects to no URL: {error}"));
        let mut url = Url::parse(&self.source.url).map_err(bad_url)?;
        let mut own_headers = &self.source.headers[..];
        for _ in 0..=MAX_REDIRECTS {
            let own = own_headers.iter().map(|(name, value)| (&**name, &**value));
            let usual = USUAL_HEADERS.into_iter().filter(|(usual, _)| {
                own_headers.iter().all(|(name, _)| !name.eq_ignore_ascii_case(usual))
            });
            let mut head = (own.chain(usual))
                .fold(http::Request::builder(), |head, (name, value)| head.header(name, value));
            if offset > 0 {
                head = head.header(RANGE, format!("bytes={offset}-"));
                if let Some(validator) = self.validator_for(&url) {
                    head = head.header(IF_RANGE, validator);
                }
            }
            let sent = self.web.send(head, url.as_str(), Vec::new(), Version::Any);
            let response =
                self.wait(sent, "the server does not answer")?.map_err(|fault| match fault {
                    Fault::Denied(cause) => Failure::Denied(cause),
                    fault => Failure::Interrupted(fault.into_text()),
                })?;
            let next = header(&response, LOCATION).filter(|_| response.status().is_redirection());
            let Some(next) = next else { return Ok((url, response)) };
            let next = url.join(next).map_err(bad_url)?;
            if next.origin() != url.origin() {
                own_headers = &[];
            }
            url = next;
        }
        Err(Failure::Refused("there are too many redirects".into()))
    }

    fn wait<T>(&self, work: impl Future<Output = T>, silence: &str) -> Result<T, Failure> {
        let limit = self.timeout.unwrap_or(MAX_STALL_TIMEOUT);
        let limit = limit.clamp(MIN_STALL_TIMEOUT, MAX_STALL_TIMEOUT);
        let outcome = self.runtime.block_on(async { tokio::time::timeout(limit, work).await });
        outcome.map_err(|_| Failure::Interrupted(silence.into()))
    }

    /// Returns the saved `If-Range` value for `url`. Mirrors of one file name its version
    /// differently, so a validator holds for one URL alone.
    fn validator_for(&self, url: &Url) -> Option<String> {
        let kept = fs::read(self.validator).ok()?;
        let (place, validator): (String, Option<String>) = serde_json::from_slice(&kept).ok()?;
        validator.filter(|_| place == url[..Position::AfterPath])
    }

    /// Saves the file's version for `If-Range`. A failed write is harmless, since the checksum also
    /// catches a file that has changed.
    fn keep_validator(&self, url: &Url, response: &Response<Incoming>) {
        // If-Range may not carry a weak tag.
        let tag = header(response, ETAG).filter(|tag| !tag.starts_with("W/"));
        let validator = tag.or_else(|| header(response, LAST_MODIFIED));
        let kept = serde_json::json!([&url[..Position::AfterPath], validator]);
        write_atomically(self.validator, kept.to_string().as_bytes()).ok();
    }
}

fn header(response: &Response<Incoming>, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Where a partial reply starts, and the whole file's length if the server knows it.
fn content_range(response: &Response<Incoming>) -> Option<(u64, Option<u64>)> {
    let range = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?;
    let ((start, _), (_, total)) = range.split_once('-').zip(range.split_once('/'))?;
    Some((start.parse().ok()?, total.parse().ok()))
}
