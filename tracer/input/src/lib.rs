//! Reads logs and records in the forms that people and collectors save them.
//!
//! files, folders and archives -> texts -> lines and messages -> the JSON objects in them

mod clean;
mod content;
mod entry;
mod export;
mod files;
mod form;
mod objects;
pub mod pattern;
mod text;
mod time;
mod unpack;
mod wrap;

pub use clean::{clean, printable, strip_colour};
pub use entry::Entry;
pub use files::{DEFAULT_UNPACKED_BYTES, Error, Files, Texts};
pub use form::read_text;
pub use objects::Objects;
pub use text::{LONGEST_LINE, Messages, lines};
pub use time::Time;
