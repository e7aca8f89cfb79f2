//! A TOML file that a user wrote, and errors that point into its text.

use std::{
    borrow::Cow,
    fmt::Display,
    ops::{Deref, Range},
    path::Path,
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use toml::Spanned;

use super::did_you_mean;
use crate::error::{Error, Result};

const MOST_BYTES: usize = 1 << 20;

/// A value, with where it stands in its file.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Located<T>(Spanned<T>);

pub type Maybe<T> = Option<Located<T>>;

impl<T> Located<T> {
    pub fn span(&self) -> Range<usize> {
        self.0.span()
    }
}

/// For a file that is yet to be written.
impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self(Spanned::new(0..0, value))
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.get_ref()
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

pub struct Source {
    pub name: String,
    text: String,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&path.display().to_string(), &super::read(path, MOST_BYTES)?)
    }

    /// Editors on Windows add a byte-order mark, and some write UTF-16.
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self> {
        let with = |text: String| Self {
            name: name.into(),
            text,
        };
        let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
            let broken = |_| Error::BadInput(format!("{name}: broken UTF-16"));
            String::from_utf16(&units).map(with).map_err(broken)
        };
        match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
                Ok(text) => Ok(with(text.into())),
                Err(error) => {
                    let end = error.valid_up_to();
                    let start = with(String::from_utf8_lossy(&rest[..end]).into());
                    Err(start.error(end..end, "this is not UTF-8; save the file as UTF-8"))
                }
            },
        }
    }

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
        value: &Located<T>,
        convert: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<U> {
        convert(value).map_err(|message| self.error(value.span(), message))
    }

    /// Looks at `version` or `schema` first, since a newer file may have keys that this release
    /// would call mistakes.
    pub fn read<T: DeserializeOwned>(&self, newest: u32) -> Result<T> {
        #[derive(Deserialize)]
        struct Versions {
            version: Maybe<u32>,
            schema: Maybe<u32>,
        }
        let Versions { version, schema } = self.parse()?;
        if let Some(found) = version.or(schema) {
            self.check(&found, |&found| match found {
                0 => Err("versions start at 1".into()),
                _ if found <= newest => Ok(()),
                _ => Err(format!(
                    "version {found} needs a newer rdmalab: this one reads up to version {newest}"
                )),
            })?;
        }
        self.parse()
    }

    pub fn has(&self, key: &str) -> Result<bool> {
        Ok(self.parse::<toml::Table>()?.contains_key(key))
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = self.text.get(span.start..).and_then(|s| s.lines().next());
            let message = if line.is_some_and(|line| line.starts_with(['“', '”', '‘', '’']))
            {
                "TOML needs straight quotes (\"), and these are curly".into()
            } else if line.is_some_and(|line| line.starts_with('\u{a0}')) {
                "there is a no-break space here; type a plain one".into()
            } else if self.text.trim_start().starts_with("```") {
                "this is a Markdown fence; remove it and its closing line".into()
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
