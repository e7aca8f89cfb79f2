//! The state of reading one file.

mod json;
mod sequel;

use self::{json::Wrapped, sequel::Pending};
use crate::{
    Place,
    line::{Line, Time, clean, printable},
    recognise::{self, Sighting, Weight, context::Context},
    scan::LONGEST_LINE,
    tally::{Seen, Tally},
};

/// An upper layer repeats a failure within so many lines.
const ECHO_LINES: u64 = 3;

pub struct Source<'a> {
    name: &'a str,
    number: u64,
    tally: &'a mut Tally,
    /// How many lines have ended.
    pub lines: u64,
    context: Context,
    pending: Option<Pending>,
    wrapped: Option<Wrapped>,
    /// The line and verb of the last failure that was reported with its errno.
    last_stated: Option<(u64, Sighting)>,
    has_overlong: bool,
    /// Its bundle is the one that the diagnosis uses.
    has_bundle: bool,
    refusal: Option<String>,
}

impl<'a> Source<'a> {
    pub fn new(name: &'a str, tally: &'a mut Tally) -> Self {
        Self {
            name,
            number: tally.diagnosis.files,
            tally,
            lines: 0,
            context: Context::default(),
            pending: None,
            wrapped: None,
            last_stated: None,
            has_overlong: false,
            has_bundle: false,
            refusal: None,
        }
    }

    pub fn wants_next_line(&self) -> bool {
        self.pending.is_some() || self.wrapped.is_some()
    }

    pub fn overlong(&mut self) {
        self.has_overlong = true;
    }

    pub fn line(&mut self, raw: &[u8]) {
        if (self.wants_next_line() || recognise::may_matter(raw)) && !self.json(raw) {
            self.message(raw, None);
        }
    }

    /// `time` is a collector's, for lines that have none of their own.
    fn message(&mut self, raw: &[u8], time: Option<Time>) {
        let text = clean(raw);
        if !text.contains('\n') {
            return self.clean_line(Line::new(text), time);
        }
        for part in text.split('\n').filter(|part| !part.is_empty()) {
            self.clean_line(Line::new(part.into()), time);
        }
    }

    fn clean_line(&mut self, line: Line, time: Option<Time>) {
        self.context.read(&line);
        let sighting = recognise::sighting(&line);
        if let Some(pending) = &mut self.pending {
            let is_part = pending.take(&line, sighting.as_ref());
            if pending.is_complete() {
                self.settle();
            }
            if is_part {
                return;
            }
        }
        match sighting {
            Some(sighting) => {
                self.settle();
                let pending = Pending::new(self.seen(sighting, line, time));
                let is_complete = pending.is_complete();
                self.pending = Some(pending);
                if is_complete {
                    self.settle();
                }
            }
            None => recognise::consequence(&line)
                .into_iter()
                .for_each(|what| self.tally.consequence(what, 1)),
        }
    }

    fn seen(&self, sighting: Sighting, line: Line, time: Option<Time>) -> Seen {
        Seen {
            file_number: self.number,
            line_number: self.lines + 1,
            time: Time::find(&line.lower).or(time),
            process: line.process().map(String::from),
            sighting,
            line,
        }
    }

    fn settle(&mut self) {
        let Some(mut seen) = self.pending.take().and_then(Pending::finish) else {
            return;
        };
        let sighting = &mut seen.sighting;
        if sighting.wording == "link down" && self.context.is_booting() {
            return;
        }
        // An upper layer's words can come with an errno of its own making.
        if let Some((at, stated)) = &self.last_stated
            && seen.line_number <= at + ECHO_LINES
            && stated.symptom.verb == sighting.symptom.verb
            && !sighting.wording.is_empty()
            && stated.wording != sighting.wording
        {
            sighting.symptom.errno = stated.symptom.errno;
        } else if sighting.symptom.errno.is_some() && sighting.weight != Weight::Echo {
            let stated = Sighting {
                wording: sighting.wording.clone(),
                ..sighting.symptom.clone().into()
            };
            self.last_stated = Some((seen.line_number, stated));
        }
        self.add(seen);
    }

    fn add(&mut self, seen: Seen) {
        let name = self.name;
        self.tally.add(seen, |seen| Place {
            file: name.into(),
            line: seen.line_number,
            text: printable(seen.line.text.trim()),
            file_number: seen.file_number,
            time: seen.time,
        });
    }

    /// An error if the file is of a newer format.
    pub fn finish(mut self) -> Result<(), String> {
        self.settle();
        if self.wrapped.is_some() {
            self.broken_record("it does not end");
        }
        if self.has_overlong {
            self.tally.note(format!(
                "{} has lines of more than {} KiB: only the text around words such as `failed` was read in them",
                self.name,
                LONGEST_LINE >> 10
            ));
        }
        self.tally.end_file(self.lines, self.context);
        self.refusal.map_or(Ok(()), Err)
    }
}
