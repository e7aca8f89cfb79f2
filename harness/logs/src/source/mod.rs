//! The state of reading one file.

mod json;
mod sequel;
mod shapes;

use std::rc::Rc;

use self::{
    json::Wrapped,
    sequel::Pending,
    shapes::{Effect, Report, Shapes, locate},
};
use crate::{
    Place,
    line::{Line, Time, clean, printable},
    recognise::{self, Sighting, Weight, context::Context},
    scan::LONGEST_LINE,
    tally::{Counted, Seen, Tally},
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
    last_stated: Option<(u64, Rc<Sighting>)>,
    shapes: Shapes,
    /// Of the line that is being read, and its bytes.
    effect: Effect,
    raw: Vec<u8>,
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
            shapes: Shapes::default(),
            effect: Effect::Nothing,
            raw: Vec::new(),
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
        let is_sequel = self.wants_next_line();
        if !is_sequel && (!recognise::may_matter(raw) || self.repeat(raw)) {
            return;
        }
        self.effect = if is_sequel {
            Effect::Unique
        } else {
            Effect::Nothing
        };
        raw.clone_into(&mut self.raw);
        if !self.json(raw) {
            self.message(raw, None);
        }
        if !self.wants_next_line() {
            self.shapes.remember(std::mem::take(&mut self.effect));
        }
    }

    /// Does what the last line of this shape did, and says whether that was enough.
    fn repeat(&mut self, raw: &[u8]) -> bool {
        match self.shapes.recall(raw) {
            Some(Effect::Nothing) => {}
            Some(Effect::Consequence(what)) => self.tally.consequence(what, 1),
            Some(Effect::Report(report)) => {
                let lower = |span: &Option<_>| {
                    let bytes: &[u8] = &raw[span.clone()?];
                    String::from_utf8(bytes.to_ascii_lowercase()).ok()
                };
                let here = Place {
                    file_number: self.number,
                    line: self.lines + 1,
                    time: lower(&report.stamp).and_then(|stamp| Time::parse(&stamp)),
                    ..Place::default()
                };
                let is_echo = self.echoed(here.line, &report.sighting).is_some();
                if is_echo
                    || !self
                        .tally
                        .again(report.slot, &here, lower(&report.process).as_deref())
                {
                    return false;
                }
                self.note_stated(here.line, &report.sighting);
            }
            Some(Effect::Unique) | None => return false,
        }
        true
    }

    fn had_effect(&mut self, effect: Effect) {
        self.effect = if matches!(self.effect, Effect::Nothing) {
            effect
        } else {
            Effect::Unique
        };
    }

    /// `time` is a collector's, for lines that have none of their own.
    fn message(&mut self, raw: &[u8], time: Option<&str>) {
        let text = clean(raw);
        if !text.contains('\n') {
            return self.clean_line(Line::new(text), time);
        }
        for part in text.split('\n').filter(|part| !part.is_empty()) {
            self.clean_line(Line::new(part.into()), time);
        }
    }

    fn clean_line(&mut self, line: Line, time: Option<&str>) {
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
            None => {
                if let Some(what) = recognise::consequence(&line) {
                    self.tally.consequence(what, 1);
                    self.had_effect(Effect::Consequence(what));
                }
            }
        }
    }

    fn seen(&self, sighting: Sighting, line: Line, time: Option<&str>) -> Seen {
        let stamp = Time::stamp(&line.lower).or(time);
        Seen {
            file_number: self.number,
            line_number: self.lines + 1,
            time: stamp.and_then(Time::parse),
            stamp: stamp.map(String::from),
            process: line.process().map(String::from),
            is_in_bundle: self.has_bundle,
            sighting,
            line,
        }
    }

    /// The report that a sighting only repeats in an upper layer's words.
    fn echoed(&self, line_number: u64, sighting: &Sighting) -> Option<&Sighting> {
        let (at, stated) = self.last_stated.as_ref()?;
        let is_echo = line_number <= at + ECHO_LINES
            && stated.symptom.verb == sighting.symptom.verb
            && !sighting.wording.is_empty()
            && stated.wording != sighting.wording;
        is_echo.then_some(stated)
    }

    fn note_stated(&mut self, line_number: u64, sighting: &Rc<Sighting>) {
        if sighting.symptom.errno.is_some() && sighting.weight != Weight::Echo {
            self.last_stated = Some((line_number, sighting.clone()));
        }
    }

    fn settle(&mut self) {
        let Some(mut seen) = self.pending.take().and_then(Pending::finish) else {
            return;
        };
        let sighting = Rc::new(seen.sighting.clone());
        let is_link = sighting.wording == "link down";
        let echoed = self
            .echoed(seen.line_number, &sighting)
            .map(|stated| stated.symptom.errno);
        if is_link
            || echoed.is_some()
            || sighting.trace.is_some()
            || seen.line.lower.contains("repeated ")
        {
            self.effect = Effect::Unique;
        }
        if is_link && self.context.is_booting() {
            return;
        }
        match echoed {
            // An upper layer's words can come with an errno of its own making.
            Some(errno) => seen.sighting.symptom.errno = errno,
            None => self.note_stated(seen.line_number, &sighting),
        }
        let spans = locate(&self.raw, seen.stamp.as_deref())
            .zip(locate(&self.raw, seen.process.as_deref()));
        let effect = match (self.add(seen), spans) {
            (Counted::Consequence(what), _) => Effect::Consequence(what),
            (Counted::In(slot), Some((stamp, process))) => Effect::Report(Rc::new(Report {
                slot,
                sighting,
                stamp,
                process,
            })),
            _ => Effect::Unique,
        };
        self.had_effect(effect);
    }

    fn add(&mut self, seen: Seen) -> Counted {
        let name = self.name;
        self.tally.add(seen, |seen| Place {
            file: name.into(),
            line: seen.line_number,
            text: printable(seen.line.text.trim()),
            file_number: seen.file_number,
            time: seen.time,
        })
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
