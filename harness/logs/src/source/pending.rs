//! A sighting that the next lines may complete.

use crate::{
    Symptom,
    line::Line,
    pattern::pattern,
    recognise::{self, Sequel, Sighting, errno, mlx5, request},
    tally::Seen,
};

const ROWS_IN_DUMP: u8 = 4;
const LINES_IN_BLOCK: u8 = 30;

pub struct Pending {
    seen: Seen,
    lines_taken: u8,
    most_lines: u8,
    rows: u8,
}

impl Pending {
    pub fn new(seen: Seen) -> Self {
        let most_lines = match seen.sighting.sequel {
            Sequel::Short if seen.sighting.symptom.errno.is_none() => 2,
            Sequel::None | Sequel::Short => 0,
            Sequel::Dump => ROWS_IN_DUMP + 2,
            Sequel::Block => LINES_IN_BLOCK,
        };
        Self {
            seen,
            lines_taken: 0,
            most_lines,
            rows: 0,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.lines_taken >= self.most_lines
    }

    /// Says whether the line was nothing but a part of this report. `own` is what it says alone.
    pub fn take(&mut self, line: &Line, own: Option<&Sighting>) -> bool {
        self.lines_taken += 1;
        match self.seen.sighting.sequel {
            Sequel::Block if own.is_none() => self.block(line),
            Sequel::Short if own.is_none() => self.short(line),
            Sequel::Dump => return self.dump(line),
            _ => {}
        }
        false
    }

    fn short(&mut self, line: &Line) {
        if pattern!(r"\b(?:local host|hostname): ").is_in(&line.lower) {
            (self.seen.sighting.sequel, self.most_lines) = (Sequel::Block, LINES_IN_BLOCK);
            return;
        }
        let first = &self.seen.line;
        // Whatever stands before it must be the prefix that the report had too, or it is another's errno.
        let outline = |text: &str| text.replace(|c: char| c.is_ascii_digit() || c == ' ', "");
        let mut found = pattern!(r"\berrno[:=] ?(?:\d+|[a-z /]+)\.?(?: \([a-z /]+\))? ?$")
            .span(&line.lower)
            .filter(|span| outline(&first.lower).starts_with(&outline(&line.lower[..span.start])))
            .and_then(|span| errno::stated(&line.text[span.clone()], &line.lower[span]));
        if found.is_none() && self.lines_taken == 1 {
            // A mail program may have broken the line before its errno, or inside it.
            let (head, tail) = (
                first.text.trim_end(),
                line.text.trim_start_matches(['>', ' ']),
            );
            let joined = Line::new(format!("{head} {tail}"));
            let is_open = pattern!(r"(?::|\b(?:with|error|errno)) ?$").is_in(&first.lower);
            let starts_in_time =
                |at: usize| at < head.len() || (is_open && at <= head.len() + "with error ".len());
            let rest_is_open = pattern!(r"^with error ").is_in(tail.to_ascii_lowercase());
            let text = errno::text_in(&joined.lower).filter(|(span, _)| span.end > head.len());
            if text.is_some_and(|(span, _)| starts_in_time(span.start) || rest_is_open) {
                found = recognise::sighting(&joined).and_then(|whole| whole.symptom.errno);
                self.seen.line = joined;
            }
        }
        if found.is_some() {
            self.seen.sighting.symptom.errno = found;
            self.most_lines = 0;
        }
    }

    fn block(&mut self, line: &Line) {
        let sighting = &mut self.seen.sighting;
        if line.lower.contains("----------") {
            self.most_lines = 0;
            return;
        }
        if let Some(label) = pattern!(r"\b(?:error(?: name| number)?|errno):").span(&line.lower) {
            let stated = errno::stated(&line.text[label.start..], &line.lower[label.start..]);
            sighting.symptom.errno = sighting.symptom.errno.or(stated);
        }
        if let Some(function) = pattern!(r"\bfunction: (\w+)").group(&line.lower) {
            sighting.symptom.verb = sighting
                .symptom
                .verb
                .take()
                .or(recognise::verb_named(function).map(Into::into));
        }
        if pattern!(r"\w: \w").is_in(&line.lower) {
            request::read(line, &mut sighting.details);
        }
    }

    fn dump(&mut self, line: &Line) -> bool {
        let Some(row) = mlx5::dump_row(&line.lower) else {
            return false;
        };
        self.rows += 1;
        if self.rows == ROWS_IN_DUMP {
            let [.., vendor, syndrome] = ((row >> 64) as u64).to_be_bytes();
            let sighting = &mut self.seen.sighting;
            sighting.symptom.wc_status = mlx5::status(syndrome.into());
            sighting
                .details
                .set_number("vendor_error", Some(vendor.into()));
            self.most_lines = 0;
        }
        true
    }

    /// Nothing, if it never came to say what failed.
    pub fn finish(self) -> Option<Seen> {
        let sighting = &self.seen.sighting;
        // These two say that something in RDMA failed, even where they name nothing.
        let is_certain = sighting.software.is_some();
        (sighting.symptom != Symptom::default() || is_certain).then_some(self.seen)
    }
}
