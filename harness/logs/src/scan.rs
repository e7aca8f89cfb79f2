//! Finds the lines that have a keyword, without splitting the rest into lines.

use std::io::{self, Read};

use memchr::{memchr_iter, memchr2, memrchr2};
use rdmatrace_input::{LONGEST_LINE, pattern::Pattern, strip_colour};

use crate::source::Source;

const BLOCK_BYTES: usize = 1 << 20;
const AROUND: usize = 1024;

/// Searches text a block at a time.
#[derive(Default)]
pub struct Scanner {
    block: Vec<u8>,
}

impl Scanner {
    /// Passes each line with a keyword to `source`, including all those before a read error.
    pub fn scan(&mut self, input: &mut dyn Read, source: &mut Source) -> io::Result<()> {
        let block = &mut self.block;
        block.clear();
        let mut is_line_open = false;
        loop {
            let room = BLOCK_BYTES - block.len();
            let read = (&mut *input).take(room as u64).read_to_end(block);
            let is_last = !read.as_ref().is_ok_and(|&length| length == room);
            let end = if is_last {
                block.len()
            } else {
                cut(block, source.vocabulary.keywords())
            };
            is_line_open = block[..end]
                .last()
                .map_or(is_line_open, |&last| last != b'\n');
            let plain = strip_colour(&mut block[..end]);
            lines(&block[..plain], source);
            block.drain(..end);
            if is_last {
                source.lines += u64::from(is_line_open);
                return read.map(drop);
            }
        }
    }
}

/// Where a full block is cut: after its last line, or else where no message is.
fn cut(block: &[u8], keywords: &Pattern) -> usize {
    let last_break = memrchr2(b'\n', b'\r', block).filter(|&at| block.len() - at <= LONGEST_LINE);
    last_break.map(|at| at + 1).unwrap_or_else(|| {
        let mut places = (1..16).map(|step| block.len() - step * 2 * AROUND);
        let is_quiet = |at: &usize| !keywords.is_in(&block[at - AROUND..at + AROUND]);
        places.find(is_quiet).unwrap_or(block.len())
    })
}

fn lines(block: &[u8], source: &mut Source) {
    let (mut at, mut counted) = (0, 0);
    while at < block.len() {
        let hit = match source.wants_next_line() {
            true => at,
            false => match source.vocabulary.keywords().span(&block[at..]) {
                Some(found) => at + found.start,
                None => break,
            },
        };
        let mut start = memrchr2(b'\n', b'\r', &block[at..hit]).map_or(at, |found| at + found + 1);
        let ahead = &block[hit..block.len().min(hit + LONGEST_LINE + 1)];
        let mut end = hit + memchr2(b'\n', b'\r', ahead).unwrap_or(ahead.len());
        if end - start > LONGEST_LINE {
            (start, end) = (start.max(hit.saturating_sub(AROUND)), end.min(hit + AROUND));
            source.overlong();
        }
        source.lines += memchr_iter(b'\n', &block[counted..start]).count() as u64;
        counted = start;
        if start < end {
            source.line(&block[start..end]);
        }
        at = end + usize::from(matches!(block.get(end), Some(b'\n' | b'\r')));
    }
    source.lines += memchr_iter(b'\n', &block[counted..]).count() as u64;
    if block.len() > LONGEST_LINE
        && block
            .chunks_exact(LONGEST_LINE)
            .any(|part| memchr2(b'\n', b'\r', part).is_none())
    {
        source.overlong();
    }
}
