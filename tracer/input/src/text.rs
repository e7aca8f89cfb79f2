//! One text, as lines or as the messages of a collector's export.

use std::io::{self, BufRead, Read};

use crate::{clean::strip_colour, entry::Entry};

/// A line that is longer than this is read in parts.
pub const LONGEST_LINE: usize = 256 << 10;

/// Takes the messages of one text.
pub trait Messages {
    /// Whether a line reports a failure by itself, and so is no header and no half of a line.
    fn is_report(&self, line: &[u8]) -> bool;
    /// Takes a message that was taken out of an export, or put together from `lines` lines, and that
    /// starts on the file's line `number`. Messages come oldest first.
    fn entry(&mut self, number: u64, entry: Entry, lines: u64);
    /// Takes the rest of the text, which is plain lines.
    fn plain(&mut self, input: &mut dyn BufRead) -> io::Result<()>;
}

/// Passes on each line with its number. One that is too long comes in parts.
pub fn lines(input: &mut dyn BufRead, mut take: impl FnMut(u64, &[u8])) -> io::Result<()> {
    let (mut line, mut number) = (Vec::new(), 1);
    while input
        .take(LONGEST_LINE as u64)
        .read_until(b'\n', &mut line)?
        > 0
    {
        let plain = strip_colour(&mut line);
        line.truncate(plain);
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        take(number, text.strip_suffix(b"\r").unwrap_or(text));
        number += u64::from(line.ends_with(b"\n"));
        line.clear();
    }
    Ok(())
}
