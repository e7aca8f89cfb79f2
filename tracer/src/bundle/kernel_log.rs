//! The kernel's lines about RDMA, with only the words that are known to be harmless.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
};

use super::{
    anonymise::{Anonymiser, is_standard_name},
    vocabulary::Vocabulary,
};

/// A line is about RDMA if one of these is left in it.
const SUBJECTS: [&str; 14] = [
    "mlx4",
    "mlx5",
    "infiniband",
    "rdma",
    "ib_core",
    "ib_uverbs",
    "ib_umem",
    "rxe",
    "siw",
    "bnxt_re",
    "efa ",
    "peermem",
    "DMAR",
    "page allocation failure",
];
/// These lines quote the kernel's arguments, or a user's paths and commands.
const QUOTING: [&str; 3] = ["ommand line", "audit", "kernel parameters"];
const MOST_LINES: usize = 200;
/// Stands for a word that is not known to be harmless.
const WITHHELD: &str = "<withheld>";

/// A message, and the seconds since boot as `dmesg` prints them.
pub(super) struct Line {
    pub time: String,
    pub message: String,
}

fn is_about_rdma(message: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| message.contains(word));
    has_any(&SUBJECTS) && !has_any(&QUOTING)
}

pub(super) fn open() -> io::Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    options.open("/dev/kmsg")
}

/// The latest lines that may be about RDMA.
pub(super) fn read(mut log: File) -> io::Result<Vec<Line>> {
    let (mut lines, mut buffer) = (VecDeque::new(), [0; 8192]);
    loop {
        match log.read(&mut buffer) {
            Ok(0) => return Ok(lines.into()),
            Ok(length) => lines.extend(parse(&String::from_utf8_lossy(&buffer[..length]))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(lines.into()),
            // The kernel overwrote a record while it was being read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
        if lines.len() > MOST_LINES {
            lines.pop_front();
        }
    }
}

fn parse(record: &str) -> Option<Line> {
    let (head, rest) = record.split_once(';')?;
    let message = rest.lines().next().filter(|line| is_about_rdma(line))?;
    let microseconds: u64 = head.split(',').nth(2)?.parse().ok()?;
    Some(Line {
        time: format!(
            "{}.{:06}",
            microseconds / 1_000_000,
            microseconds % 1_000_000
        ),
        message: message.into(),
    })
}

/// The line as a bundle may show it, unless nothing about RDMA is left in it.
pub(super) fn disclose(
    line: &Line,
    vocabulary: &Vocabulary,
    anonymiser: &mut Anonymiser,
) -> Option<String> {
    let ends_word = |letter: char| " \t,;()[]{}<>\"'=|".contains(letter);
    let mut shown = String::new();
    for piece in line.message.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        // An IPv6 address may end in two colons.
        let word = match word.ends_with("::") {
            true => word,
            false => word.trim_end_matches([':', '.', '!', '?']),
        };
        let is_version = shown.trim_end_matches([' ', ':']).ends_with("version");
        let harmless = match is_version && is_version_number(word) {
            true => Some(word.into()),
            false => disclose_word(word, vocabulary, anonymiser),
        };
        shown += harmless.as_deref().unwrap_or(WITHHELD);
        shown += &piece[word.len()..];
    }
    is_about_rdma(&shown).then(|| format!("[{}] {shown}", line.time))
}

fn disclose_word(
    word: &str,
    vocabulary: &Vocabulary,
    anonymiser: &mut Anonymiser,
) -> Option<String> {
    if word.is_empty() || is_pci_address(word) {
        return Some(word.into());
    }
    (anonymiser.known_host(word))
        .or_else(|| anonymiser.address(word))
        .or_else(|| anonymiser.known_adapter(word))
        .or_else(|| is_plain(word, vocabulary).then(|| word.into()))
}

/// Whether a word is made of known words and small numbers, in a way that no path, URL, address or
/// host's name is.
fn is_plain(word: &str, vocabulary: &Vocabulary) -> bool {
    let pieces = word.split([':', '/', '.', '+', '-', '#', '*', '%']);
    let pieces = Vec::from_iter(pieces.filter(|piece| !piece.is_empty()));
    let numbers = pieces.iter().filter(|piece| is_small_number(piece)).count();
    let is_known =
        |piece: &&str| is_small_number(piece) || is_standard_name(piece) || vocabulary.has(piece);
    let is_path = word.contains("//") || (word.starts_with('/') && word.len() > 1);
    let is_numbered_name = numbers > 0 && word.trim_start_matches('-').contains('-');
    let is_domain = (word.rsplit_once('.')).is_some_and(|(_, end)| {
        end.len() > 1 && end.chars().all(|letter| letter.is_ascii_alphabetic()) && end != "cold"
    });
    pieces.iter().all(is_known) && numbers <= 2 && !is_path && !is_numbered_name && !is_domain
}

/// A number too short to be a MAC address or a GUID. Without `0x`, hex is a byte or a word of a dump.
fn is_small_number(piece: &str) -> bool {
    let is_hex = |digits: &str| digits.chars().all(|c| c.is_ascii_hexdigit());
    match piece.strip_prefix("0x") {
        Some(digits) => digits.len() <= 8 && is_hex(digits),
        None if piece.chars().all(|c| c.is_ascii_digit()) => piece.len() <= 11,
        None => matches!(piece.len(), 2 | 8) && is_hex(piece),
    }
}

/// Such as `16.35.2000`.
fn is_version_number(word: &str) -> bool {
    word.split('.').count() == 3 && word.split('.').all(|part| part.parse::<u16>().is_ok())
}

/// Such as `0000:3b:00.0`, with or without its domain.
fn is_pci_address(word: &str) -> bool {
    let shape = word.replace(|c: char| c.is_ascii_hexdigit(), "x");
    ["xxxx:xx:xx.x", "xx:xx.x"].contains(&shape.as_str())
}
