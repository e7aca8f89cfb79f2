//! One line of a log, with the escapes of tickets, terminals and collectors undone.

mod emitter;

pub use emitter::Software;

/// A cleaned line.
pub struct Line {
    /// Printable ASCII.
    pub text: String,
    /// The same in lower case, which most patterns are written for.
    pub lower: String,
}

impl Line {
    /// Takes text that [`rdmatrace_input::clean`] returned.
    pub fn new(mut text: String) -> Self {
        text.truncate(text.trim_end().len());
        Self {
            lower: text.to_ascii_lowercase(),
            text,
        }
    }
}
