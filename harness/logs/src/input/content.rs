//! Tells what a file is from its first bytes.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

/// How much of a file [`Content::of`] needs.
pub const HEAD_BYTES: u64 = 8192;

const TAR_MAGIC_AT: usize = 257;
const OTHER_FORMATS: [(&[u8], &str); 9] = [
    (
        b"PK\x03\x04",
        "it is a zip file: unpack it, and name the folder",
    ),
    (
        b"\xfd7zXZ\0",
        "it is an xz file: use `xzcat FILE | rdmalab repro -`",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "it is a zstd file: use `zstdcat FILE | rdmalab repro -`",
    ),
    (
        b"BZh91AY",
        "it is a bzip2 file: use `bzcat FILE | rdmalab repro -`",
    ),
    (
        b"LPKSHHRH",
        "it is a binary journal: use `journalctl --file FILE | rdmalab repro -`",
    ),
    (b"\x7fELF", "it is a binary program or core file, not a log"),
    (b"\x89PNG", "it is a binary picture: ask for the text"),
    (b"\xff\xd8\xff", "it is a binary picture: ask for the text"),
    (b"%PDF", "it is a binary PDF file: ask for the text"),
];

/// A file's format.
pub enum Content {
    Text,
    Utf16(&'static Encoding),
    Gzip,
    Tar,
    /// A format that cannot be read, with advice for the user.
    Other(&'static str),
}

impl Content {
    /// Recognises a file by its first bytes.
    pub fn of(head: &[u8]) -> Self {
        if let Some((_, what)) = OTHER_FORMATS
            .iter()
            .find(|(magic, _)| head.starts_with(magic))
        {
            return Self::Other(what);
        }
        let pairs = head.as_chunks::<2>().0;
        let is_mostly_ascii = |unit: fn([u8; 2]) -> u16| {
            let ascii = pairs.iter().filter(|pair| (1..128).contains(&unit(**pair)));
            ascii.count() * 2 > pairs.len()
        };
        let magic = head.get(TAR_MAGIC_AT..).unwrap_or_default();
        match head {
            [0x1f, 0x8b, 8, ..] => Self::Gzip,
            _ if magic.starts_with(b"ustar\0") || magic.starts_with(b"ustar  \0") => Self::Tar,
            _ if is_mostly_ascii(u16::from_le_bytes) && !head.starts_with(b"\xfe\xff") => {
                Self::Utf16(UTF_16LE)
            }
            _ if is_mostly_ascii(u16::from_be_bytes) => Self::Utf16(UTF_16BE),
            // A byte-order mark alone is not enough, since any two invalid bytes can look like one.
            [0xff, 0xfe, ..] if pairs.contains(b"\n\0") => Self::Utf16(UTF_16LE),
            [0xfe, 0xff, ..] if pairs.contains(b"\0\n") => Self::Utf16(UTF_16BE),
            _ if is_binary(head) => Self::Other("it is binary, not a log"),
            _ => Self::Text,
        }
    }
}

/// Logs have stray control bytes and runs of NUL. Binary files have many, and no sentences.
fn is_binary(head: &[u8]) -> bool {
    let is_control = |byte: &&u8| matches!(**byte, 1..=7 | 14..=26 | 28..=31);
    let (control, filled) = (
        head.iter().filter(is_control).count(),
        head.iter().filter(|&&byte| byte != 0).count(),
    );
    let has_sentence =
        crate::pattern::pattern!(r"(?:[A-Za-z]{2,}[^A-Za-z]{1,4}){2}[a-z]{6}").is_in(head);
    control >= 8 && control * 25 > filled && !has_sentence
}
