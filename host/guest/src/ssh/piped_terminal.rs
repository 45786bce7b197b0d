//! Passes a file or a pipe through a guest's terminal unchanged.
//!
//! A terminal can say that its input has ended only while it edits lines. So that stays on, each
//! byte that would edit a line is quoted, and the terminal's other features are turned off.

use russh::Pty;

/// Ctrl-D. In mid-line it flushes what has been typed, and on an empty line it ends the input.
pub(super) const END_OF_FILE: u8 = 0x04;
/// Ctrl-V, which has the next byte taken as it is.
const QUOTE: u8 = 0x16;
/// The keys that Linux, macOS or the BSDs act on with [`MODES`]: Ctrl-D, H, O, R, T, U, V, W and Y,
/// and Delete.
const EDITING_KEYS: [u8; 10] = [END_OF_FILE, 0x08, 0x0f, 0x12, 0x14, 0x15, QUOTE, 0x17, 0x19, 0x7f];
/// The longest line to send at once. A terminal drops the rest of a longer line: past 1,024 bytes
/// on macOS, and 4,095 on Linux.
const LINE_BYTES: usize = 1000;

pub(super) const MODES: [(Pty, u32); 6] = [
    (Pty::ICANON, 1),
    (Pty::IEXTEN, 1),
    (Pty::ECHO, 0),
    (Pty::ISIG, 0),
    (Pty::IXON, 0),
    (Pty::ICRNL, 0),
];

#[derive(Default)]
pub(super) struct Encoder {
    line_length: usize,
}

impl Encoder {
    /// The keys that make the guest's program read `data`.
    pub(super) fn encode(&mut self, data: &[u8]) -> Vec<u8> {
        let mut keys = Vec::with_capacity(data.len());
        for &byte in data {
            if self.line_length == LINE_BYTES {
                keys.push(END_OF_FILE);
                self.line_length = 0;
            }
            keys.extend(EDITING_KEYS.contains(&byte).then_some(QUOTE));
            keys.push(byte);
            self.line_length = if byte == b'\n' { 0 } else { self.line_length + 1 };
        }
        keys
    }
}
