//! Files that a user wrote, and errors that point into their text.

use std::{
    borrow::Cow,
    fmt::Display,
    fs::File,
    io::Read,
    ops::{Deref, Range},
    path::Path,
};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use toml::Spanned;

use crate::{
    bad_input,
    error::{Context, Error, Result},
    size::Size,
    words::did_you_mean,
};

const MOST_BYTES: usize = 1 << 20;

/// A value, with where it stands in its file.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Located<T>(Spanned<T>);

/// A located value that the file may leave out.
pub type Maybe<T> = Option<Located<T>>;

impl<T> Located<T> {
    /// The bytes of the file that hold it.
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

/// The text of a TOML file, with its name.
pub struct Source {
    pub name: String,
    text: String,
}

impl Source {
    /// Reads a file of up to 1 MiB.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&path.display().to_string(), &read(path, MOST_BYTES)?)
    }

    /// Takes UTF-8, or the UTF-16 with a byte-order mark that some editors on Windows write.
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self> {
        let (text, encoding, is_broken) = encoding_rs::UTF_8.decode(bytes);
        let source = Self {
            name: name.into(),
            text: text.into(),
        };
        match source.text.find(char::REPLACEMENT_CHARACTER) {
            Some(at) if is_broken => {
                let why = format!("this is not {}; save the file as UTF-8", encoding.name());
                Err(source.error(at..at, why))
            }
            _ => Ok(source),
        }
    }

    /// `FILE:LINE`.
    pub fn place(&self, span: Range<usize>) -> String {
        let before = &self.text.as_bytes()[..span.start.min(self.text.len())];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        format!("{}:{line}", self.name)
    }

    /// Blames the line that holds `span`.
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

    /// Whether the file has this top-level key.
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

/// Reads no further than the limit, so that a wrong file is refused at once whatever its size.
pub fn read(path: &Path, most_bytes: usize) -> Result<Vec<u8>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(most_bytes as u64 + 1).read_to_end(&mut bytes))
        .or_bad_input(&name)?;
    match bytes.len() > most_bytes {
        true => bad_input!("{name} is larger than the limit of {}", Size(most_bytes)),
        false => Ok(bytes),
    }
}
