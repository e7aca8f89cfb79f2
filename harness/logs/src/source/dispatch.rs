//! Sends each raw line to the template cache, the JSON reader or the text reader.

use rdmatrace_input::{Entry, Objects, Time};

use super::{Source, template::Effect};
use crate::Place;

impl Source<'_> {
    /// Reads one raw line.
    pub fn line(&mut self, raw: &[u8]) {
        let is_continuation = self.wants_next_line();
        if !is_continuation && (!self.vocabulary.may_matter(raw) || self.repeat(raw)) {
            return;
        }
        self.effect = if is_continuation {
            Effect::Unique
        } else {
            Effect::Nothing
        };
        raw.clone_into(&mut self.raw);
        (self.stamp, self.host) = (None, None);
        if !self.json(raw) {
            self.message(raw);
        }
        if !self.wants_next_line() {
            self.templates.remember(std::mem::take(&mut self.effect));
        }
    }

    /// Reads a message that was taken out of an export, or put together, and that starts on the
    /// file's line `number`. Messages must come oldest first.
    pub fn entry(&mut self, number: u64, entry: Entry) {
        if self.wants_next_line()
            || (self.vocabulary.keywords().is_in(&entry.text)
                && self.vocabulary.may_matter(&entry.text))
        {
            self.raw.clear();
            (self.stamp, self.host, self.shown_line) = (entry.stamp, entry.host, Some(number));
            if !self.json(&entry.text) {
                self.message(&entry.text);
            }
        }
        (self.lines, self.shown_line) = (self.lines + 1, None);
    }

    /// Applies the cached effect of the line's template. Returns false if the line must be parsed.
    fn repeat(&mut self, raw: &[u8]) -> bool {
        match self.templates.recall(raw) {
            Some(Effect::Nothing) => {}
            Some(Effect::Consequence(what)) => self.aggregator.consequence(what, 1),
            Some(Effect::Repeat(repeat)) => {
                let lower = |span: &Option<_>| {
                    let bytes: &[u8] = &raw[span.clone()?];
                    String::from_utf8(bytes.to_ascii_lowercase()).ok()
                };
                let here = Place {
                    file_number: self.number,
                    position: self.lines + 1,
                    time: lower(&repeat.stamp).and_then(|stamp| Time::parse(&stamp)),
                    ..Place::default()
                };
                let is_echo = self.echoed(here.position, &repeat.report).is_some();
                if is_echo
                    || !self
                        .aggregator
                        .again(repeat.slot, &here, lower(&repeat.process).as_deref())
                {
                    return false;
                }
                self.note_stated(here.position, &repeat.report);
            }
            Some(Effect::Unique) | None => return false,
        }
        true
    }
}
