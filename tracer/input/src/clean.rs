//! Undoes escapes, entities, bold marks and typography, and leaves printable ASCII.

use memchr::memchr;

use crate::pattern;

const ESCAPE: u8 = 0x1b;
const LONGEST_SHOWN: usize = 400;

/// Matches a colour sequence, even if its escape byte was spelt out or lost.
const COLOUR: &str =
    r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|#033|\\e|\^\[)\[[0-9;]{0,16}[mK]|\[[0-9;]{1,16}m";

const SPELLINGS: [(&str, &str); 18] = [
    ("**", ""),
    ("<br>", "\n"),
    ("<br/>", "\n"),
    ("\\n", "\n"),
    ("\\r", ""),
    ("\\t", " "),
    ("\\\"", "\""),
    ("\\'", "'"),
    ("\\/", "/"),
    ("\\_", "_"),
    ("\\u003c", "<"),
    ("\\u003e", ">"),
    ("\\u0027", "'"),
    ("#012", "\n"),
    ("\u{a0}", " "),
    ("\u{2019}", "'"),
    ("\u{ff1a}", ":"),
    ("\u{2212}", "-"),
];

/// Returns a line as printable ASCII with single spaces. Escaped line breaks become real ones.
pub fn clean(raw: &[u8]) -> String {
    let text = String::from_utf8_lossy(raw);
    let text = html_escape::decode_html_entities(&text);
    let mut raw = text.as_bytes();
    let mut out = Vec::with_capacity(raw.len());
    loop {
        let odd = pattern!(r"[^ -~]|\\|#012|<br|\*\*|  |", COLOUR).span(raw);
        let plain = odd.map_or(raw.len(), |found| found.start);
        let repeated = usize::from(plain > 0 && raw[0] == b' ' && out.last() == Some(&b' '));
        out.extend(&raw[repeated..plain]);
        raw = &raw[plain..];
        let Some(&first) = raw.first() else {
            return String::from_utf8(out).unwrap_or_default();
        };
        let spelt = SPELLINGS
            .iter()
            .find(|(from, _)| raw.starts_with(from.as_bytes()));
        let (length, meant) = match (
            pattern!("^(?:", COLOUR, ")")
                .span(raw)
                .map(|found| found.end),
            spelt,
        ) {
            (Some(length), _) => (length, &b""[..]),
            (_, Some((from, to))) => (from.len(), to.as_bytes()),
            _ if first == b' ' || first == b'\t' => (1, &b" "[..]),
            _ if first.is_ascii_graphic() || first == b'\n' => (1, &raw[..1]),
            _ => (1, &b""[..]),
        };
        if meant != b" " || out.last() != Some(&b' ') {
            out.extend(meant);
        }
        raw = &raw[length..];
    }
}

/// Shortens text, and replaces what is not safe to show on a terminal.
pub fn printable(text: &str) -> String {
    let is_safe =
        |letter: char| letter == ' ' || letter.is_ascii_graphic() || letter.is_alphanumeric();
    let mut letters = text
        .chars()
        .map(|letter| if is_safe(letter) { letter } else { '?' });
    let shown: String = letters.by_ref().take(LONGEST_SHOWN).collect();
    shown + letters.next().map_or("", |_| "...")
}

/// Removes terminal sequences in place, and gives the new length.
pub fn strip_colour(bytes: &mut [u8]) -> usize {
    let (mut kept, mut at) = (0, 0);
    loop {
        let plain = memchr(ESCAPE, &bytes[at..]).unwrap_or(bytes.len() - at);
        if kept != at {
            bytes.copy_within(at..at + plain, kept);
        }
        (kept, at) = (kept + plain, at + plain);
        at += match &bytes[at..] {
            [] => return kept,
            [_, b'[', rest @ ..] => {
                let parameters = rest
                    .iter()
                    .take_while(|byte| (b'0'..=b'?').contains(byte))
                    .count();
                2 + parameters
                    + usize::from(rest.get(parameters).is_some_and(u8::is_ascii_alphabetic))
            }
            [_, b'(', b'B', ..] => 3,
            _ => 1,
        };
    }
}
