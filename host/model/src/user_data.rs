//! Turns a `user_data_file` into `user_data`, which is text in the API, in plugins and in some back
//! ends' own metadata. Binary data is carried in a MIME part, which cloud-init unpacks.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::MultiGzDecoder;

use crate::document::{MAX_DOCUMENT_BYTES, decode};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const MAX_UNPACKED_BYTES: u64 = 16 << 20;
/// The type that cloud-init itself gives to data that is not MIME. It then goes by the first line.
const UNKNOWN_TYPE: &str = "text/x-not-multipart";
/// As many bytes as make a line of 76 characters, which is MIME's longest.
const LINE_BYTES: usize = 57;

/// Converts a file to text that cloud-init treats as it would the original bytes.
pub fn from_file(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        return Err("it is too large; have the guest fetch the rest, as with `#include`".into());
    }
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(decode(bytes).map_or_else(|| as_mime(UNKNOWN_TYPE, bytes), Into::into));
    }
    let content = unpack(bytes)?;
    // In a gzip part, cloud-init does not look for more MIME, and garbles all that is not ASCII.
    Ok(if is_mime(&content) {
        String::from_utf8(content).map_err(|_| "its MIME document is not UTF-8 text")?
    } else if content.is_ascii() {
        as_mime("application/gzip", bytes)
    } else {
        as_mime(UNKNOWN_TYPE, &content)
    })
}

fn unpack(gzip: &[u8]) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    match MultiGzDecoder::new(gzip).take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut content) {
        Err(error) => Err(format!("its gzip data is damaged ({error}); compress it again")),
        Ok(length) if length as u64 > MAX_UNPACKED_BYTES => Err(format!(
            "it unpacks to more than {}MiB; have the guest fetch the rest, as with `#include`",
            MAX_UNPACKED_BYTES >> 20
        )),
        Ok(_) => Ok(content),
    }
}

/// Whether `data` is a MIME document, by the same test that cloud-init uses.
fn is_mime(data: &[u8]) -> bool {
    const MARK: &[u8] = b"mime-version:";
    data[..data.len().min(4096)].windows(MARK.len()).any(|text| text.eq_ignore_ascii_case(MARK))
}

fn as_mime(content_type: &str, data: &[u8]) -> String {
    let lines: String =
        data.chunks(LINE_BYTES).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!(
        "Content-Type: multipart/mixed; boundary=\"user-data-file\"\nMIME-Version: 1.0\n\n\
         --user-data-file\nContent-Type: {content_type}\nContent-Transfer-Encoding: base64\n\n\
         {lines}--user-data-file--\n"
    )
}
