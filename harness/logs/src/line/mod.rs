//! One line, free of what tickets, terminals and collectors did to it.

mod clean;
mod speaker;
mod time;

pub use clean::{clean, printable};
pub use time::Time;

pub struct Line {
    /// Printable ASCII.
    pub text: String,
    /// The same in lower case, which most patterns are written for.
    pub lower: String,
}

impl Line {
    pub fn new(mut text: String) -> Self {
        text.truncate(text.trim_end().len());
        Self {
            lower: text.to_ascii_lowercase(),
            text,
        }
    }
}
