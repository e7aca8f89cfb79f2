//! A cache of what lines mean. Large logs repeat a few lines with other times and addresses. A line's
//! template is the line with those blanked, and all lines of one template have the same effect.

use std::{ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use crate::{aggregator::Slot, recognise::Report};

const LONGEST_TEMPLATE: usize = 2048;
/// The cache is emptied when it grows past this size.
const MOST_BYTES: usize = 8 << 20;
const BYTES_BESIDE_EACH: usize = 400;

/// What reading a line did.
#[derive(Clone, Default)]
pub enum Effect {
    #[default]
    Nothing,
    Consequence(&'static str),
    Repeat(Rc<Repeat>),
    /// The effect cannot be cached.
    Unique,
}

/// What is needed to count a report again without parsing its line.
pub struct Repeat {
    pub slot: Slot,
    pub report: Rc<Report>,
    /// Where the raw line has its timestamp, and its process's name.
    pub stamp: Option<Range<usize>>,
    pub process: Option<Range<usize>>,
}

/// The effects of the templates that have been read.
#[derive(Default)]
pub struct Templates {
    known: FxHashMap<Box<[u8]>, Effect>,
    bytes: usize,
    current: Vec<u8>,
}

impl Templates {
    /// Returns the cached effect of a line's template.
    pub fn recall(&mut self, raw: &[u8]) -> Option<Effect> {
        self.current.clear();
        if raw.len() > LONGEST_TEMPLATE {
            return None;
        }
        self.current.extend(raw);
        blank_numbers(&mut self.current);
        self.known.get(&self.current[..]).cloned()
    }

    /// Caches the effect of the line that was last passed to [`Self::recall`].
    pub fn remember(&mut self, effect: Effect) {
        if self.current.is_empty() || matches!(effect, Effect::Unique) {
            return;
        }
        self.bytes += self.current.len() + BYTES_BESIDE_EACH;
        if self.bytes > MOST_BYTES {
            (self.known, self.bytes) = Default::default();
        }
        self.known.insert(self.current[..].into(), effect);
    }
}

/// Blanks only what can be no errno and no status: numbers from 1000 up, fractions, pointers, and the
/// parts of times and addresses. The length stays, and so does every offset.
fn blank_numbers(line: &mut [u8]) {
    const BLANK: u8 = 0xff;
    let run = |bytes: &[u8], is_part: fn(&u8) -> bool| {
        bytes.iter().take_while(|byte| is_part(byte)).count()
    };
    let mut at = 0;
    while let Some(skipped) = line[at..].iter().position(u8::is_ascii_digit) {
        at += skipped;
        let rest = &line[at..];
        let digits = run(rest, u8::is_ascii_digit);
        let (length, is_blank) = match rest[digits..] {
            [b'x', first, ..] if digits == 1 => {
                let length = 2 + run(&rest[2..], u8::is_ascii_hexdigit);
                (length, length >= 8 && first != b'0')
            }
            [mark @ (b'.' | b':'), ..] if digits <= 3 && has_three_parts(rest, mark) => {
                (run(rest, |byte| matches!(byte, b'0'..=b':' | b'.')), true)
            }
            _ => (
                digits,
                digits >= 4 && (rest[0] != b'0' || line[..at].ends_with(b".")),
            ),
        };
        if is_blank {
            let is_figure = |byte: &&mut u8| byte.is_ascii_hexdigit();
            line[at..at + length]
                .iter_mut()
                .filter(is_figure)
                .for_each(|byte| *byte = BLANK);
        }
        at += length;
    }
}

/// Says whether the text starts like `10:15:07` or `192.0.2.1`.
fn has_three_parts(text: &[u8], mark: u8) -> bool {
    let is_short_number =
        |part: &[u8]| (1..=3).contains(&part.len()) && part.iter().all(u8::is_ascii_digit);
    let mut parts = text[..text.len().min(9)].splitn(3, |&byte| byte == mark);
    parts.by_ref().take(2).all(is_short_number)
        && parts
            .next()
            .and_then(|last| last.first())
            .is_some_and(u8::is_ascii_digit)
}

/// Finds `lower` in a raw line: `None` unless it occurs exactly once, `Some(None)` if not given.
pub fn locate(raw: &[u8], lower: Option<&str>) -> Option<Option<Range<usize>>> {
    let Some(lower) = lower else {
        return Some(None);
    };
    let raw = raw.to_ascii_lowercase();
    match memchr::memmem::find_iter(&raw, lower).collect::<Vec<_>>()[..] {
        [start] => Some(Some(start..start + lower.len())),
        _ => None,
    }
}
