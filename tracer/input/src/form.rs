//! Tells how a text was saved, and reads it in that way.

use std::io::{self, BufReader, Read};

use crate::{content::HEAD_BYTES, export::Export, text::Messages, wrap::Wrap};

/// Gives `messages` all of a text, or all that comes before an error.
pub fn read_text(input: &mut dyn Read, messages: &mut dyn Messages) -> io::Result<()> {
    let mut head = Vec::new();
    let started = input.take(HEAD_BYTES).read_to_end(&mut head);
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
    let mut whole = BufReader::new(head.chain(input));
    let taken = match Export::of(head, messages) {
        Some(export) => export.read(&mut whole, messages),
        None => Wrap::of(head).map_or(Ok(()), |wrap| wrap.read(&mut whole, messages)),
    };
    started.and(taken).and(messages.plain(&mut whole))
}
