//! Errors that point into a scenario's text.

use std::{fmt::Display, ops::Range};

use toml::Spanned;

use crate::{
    accuracy::suggest::did_you_mean,
    error::{Error, Result},
};

pub struct Source<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl Source<'_> {
    /// `FILE:LINE`.
    pub fn place(&self, span: Range<usize>) -> String {
        let before = &self.text.as_bytes()[..span.start.min(self.text.len())];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        format!("{}:{line}", self.name)
    }

    pub fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        Error::BadInput(format!("{}: {message}", self.place(span)))
    }

    /// Converts a value, and blames its line if that fails.
    pub fn check<T, U>(
        &self,
        value: &Spanned<T>,
        convert: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<U> {
        convert(value.get_ref()).map_err(|message| self.error(value.span(), message))
    }

    pub fn read<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = self.text.get(span.start..).and_then(|s| s.lines().next());
            let message = if line.is_some_and(|line| line.starts_with(['“', '”', '‘', '’']))
            {
                "TOML needs straight quotes (\"), and these are curly".into()
            } else if line.is_some_and(|line| line.starts_with('\u{a0}')) {
                "there is a no-break space here; type a plain one".into()
            } else {
                with_suggestion(error.message())
            };
            self.error(span, message)
        })
    }
}

/// serde quotes the unknown word and then the known ones, each in backticks.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let kind = [("unknown field", "key"), ("unknown variant", "value")]
        .into_iter()
        .find(|(start, _)| message.starts_with(start));
    let (Some((_, kind)), Some(word)) = (kind, quoted.next()) else {
        return message
            .trim_end()
            .replace("expected u32", "expected a whole number");
    };
    let known: Vec<_> = quoted.collect();
    match did_you_mean(word, &known) {
        none if none.is_empty() => {
            format!("unknown {kind} `{word}`; there are {}", known.join(", "))
        }
        hint => format!("unknown {kind} `{word}`{hint}"),
    }
}

/// Editors on Windows add a byte-order mark, and some write UTF-16.
pub fn decode(name: &str, bytes: &[u8]) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| Error::BadInput(format!("{name}: broken UTF-16")))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => Ok(text.to_owned()),
            Err(error) => {
                let text = &String::from_utf8_lossy(&rest[..error.valid_up_to()]);
                let end = text.len()..text.len();
                Err(Source { name, text }.error(end, "this is not UTF-8; save the file as UTF-8"))
            }
        },
    }
}
