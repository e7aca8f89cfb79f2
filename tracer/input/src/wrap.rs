//! Puts together the lines that a mail program or a terminal has broken.

use std::io::{self, BufRead};

use crate::{
    entry::Entry,
    pattern,
    text::{LONGEST_LINE, Messages, lines},
};

/// Mail is wrapped between words, at one of these widths.
const MAIL: std::ops::RangeInclusive<usize> = 60..=80;
const TERMINAL: std::ops::RangeInclusive<usize> = 60..=300;
/// One full line is chance at any other width.
const USUAL_TERMINALS: [usize; 4] = [80, 100, 120, 132];

/// How a text was wrapped.
#[derive(Clone, Copy)]
pub struct Wrap {
    width: usize,
    /// Lines are cut at the width, inside a word too.
    is_exact: bool,
}

/// Without the marks of a mail's quotation.
fn unquoted(line: &[u8]) -> &[u8] {
    &line[pattern!(r"^(?:> ?)*").span(line).map_or(0, |span| span.end)..]
}

fn first_word(line: &[u8]) -> &[u8] {
    unquoted(line)
        .split(|&byte| byte == b' ')
        .next()
        .unwrap_or_default()
}

/// Whether a line starts as those of logs do: with an indent, a time, a tag, a file, a level or a label.
fn is_start(line: &[u8]) -> bool {
    pattern!(
        r#"^(?:\s*$|\t|  |[\[{$#*/"]|--|==|\d+: |\d{4}[-/]\d\d|[A-Z][a-z]{2} [ \d]\d |[IWEF]\d{4}|[\w.-]+:\d+:|"#,
        r"(?:ERROR|WARN|INFO|DEBUG)\w* ?:|\(\w+ pid=|[a-z]\w+: [A-Za-z])"
    )
    .is_in(unquoted(line))
}

impl Wrap {
    /// Absent unless some lines among a text's first bytes end at its width, and go on in the next.
    pub fn of(head: &[u8]) -> Option<Self> {
        let all = Vec::from_iter(
            head.split(|&byte| byte == b'\n')
                .map(|line| line.strip_suffix(b"\r").unwrap_or(line)),
        );
        // No program breaks a link or a rule.
        let width = all
            .iter()
            .filter(|line| unquoted(line).trim_ascii().contains(&b' '))
            .map(|line| line.len())
            .max()?;
        let breaks = |is_exact| {
            all.windows(2)
                .filter(move |pair| Self { width, is_exact }.is_break(pair[0], pair[1]))
        };
        let (full, between_words) = (breaks(true).count(), breaks(false).count());
        let is_exact = TERMINAL.contains(&width)
            && breaks(false).all(|pair| pair[0].len() + 1 >= width)
            && (full > 1 || (full == 1 && USUAL_TERMINALS.contains(&width)));
        (is_exact || (MAIL.contains(&width) && between_words > 0))
            .then_some(Self { width, is_exact })
    }

    fn is_break(self, line: &[u8], next: &[u8]) -> bool {
        let word = first_word(next);
        let fits = match self.is_exact {
            // Copying from a terminal drops a space that ends the line.
            true => line.len() == self.width || line.len() + 1 == self.width,
            false => {
                line.len() <= self.width
                    && line.len() + 1 + word.len() > self.width
                    && !word.is_empty()
                    && !line.ends_with(b".")
            }
        };
        // Lines with one prefix are each a line of their own.
        fits && line.contains(&b' ') && !is_start(next) && word != first_word(line)
    }

    pub fn read(self, input: &mut dyn BufRead, source: &mut dyn Messages) -> io::Result<()> {
        let (mut whole, mut last, mut first) = (Vec::new(), Vec::new(), 1);
        let pass_on = |source: &mut dyn Messages, whole: &mut Vec<u8>, first: u64, next: u64| {
            if next > first {
                let text = std::mem::take(whole);
                source.entry(
                    first,
                    Entry {
                        text,
                        ..Entry::default()
                    },
                    next - first,
                );
            }
        };
        let mut end = 1;
        let outcome = lines(input, |number, line| {
            // Two lines that each report a failure were never one.
            if self.is_break(&last, line)
                && whole.len() < LONGEST_LINE
                && !(source.is_report(line) && source.is_report(&whole))
            {
                whole.extend((!self.is_exact || last.len() < self.width).then_some(b' '));
                whole.extend(if self.is_exact { line } else { unquoted(line) });
            } else {
                pass_on(source, &mut whole, first, number);
                whole.extend(line);
                first = number;
            }
            (last, end) = (line.into(), number + 1);
        });
        pass_on(source, &mut whole, first, end);
        outcome
    }
}
