//! One line of a log, with the escapes of tickets, terminals and collectors undone.

mod clean;
mod emitter;
mod entry;
mod time;

pub use clean::{clean, printable};
pub use emitter::Software;
pub use entry::{Entry, is_message_key};
pub use time::Time;

/// In a line longer than this, only the text around keywords is read.
pub const LONGEST_LINE: usize = 256 << 10;

/// A cleaned line.
pub struct Line {
    /// Printable ASCII.
    pub text: String,
    /// The same in lower case, which most patterns are written for.
    pub lower: String,
}

impl Line {
    /// Takes text that [`clean`] returned.
    pub fn new(mut text: String) -> Self {
        text.truncate(text.trim_end().len());
        Self {
            lower: text.to_ascii_lowercase(),
            text,
        }
    }
}
