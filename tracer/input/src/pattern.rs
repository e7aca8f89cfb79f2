//! Regular expressions over ASCII text. Without Unicode they compile and run far faster.

use std::ops::Range;

use regex::bytes::{Regex, RegexBuilder};

/// A compiled regular expression.
#[derive(Debug)]
pub struct Pattern(Regex);

/// A pattern that is compiled at its first use. Its parts are joined.
#[macro_export]
macro_rules! pattern {
    ($($part:expr),+ $(,)?) => {{
        static COMPILED: std::sync::LazyLock<$crate::pattern::Pattern> =
            std::sync::LazyLock::new(|| $crate::pattern::Pattern::new(&[$(&*$part),+].concat()));
        &*COMPILED
    }};
}

impl Pattern {
    /// Compiles one of the program's own patterns.
    pub fn new(source: &str) -> Self {
        Self::parse(source).expect("the patterns are fixed")
    }

    /// Compiles a user's pattern.
    pub fn parse(source: &str) -> Result<Self, regex::Error> {
        RegexBuilder::new(source).unicode(false).build().map(Self)
    }

    /// Lists the names of the capture groups.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.capture_names().flatten()
    }

    /// Returns the capture group of this name, in the first match.
    pub fn named<'a>(&self, name: &str, text: &'a str) -> Option<&'a str> {
        text.get(self.0.captures(text.as_bytes())?.name(name)?.range())
    }

    /// Says whether the text has a match.
    pub fn is_in(&self, text: impl AsRef<[u8]>) -> bool {
        self.0.is_match(text.as_ref())
    }

    /// Returns the position of the first match.
    pub fn span(&self, text: impl AsRef<[u8]>) -> Option<Range<usize>> {
        self.0.find(text.as_ref()).map(|found| found.range())
    }

    /// Returns the position of every match.
    pub fn spans<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        self.0.find_iter(text.as_bytes()).map(|found| found.range())
    }

    /// Returns the first match.
    pub fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        text.get(self.span(text)?)
    }

    /// Returns the first `N` capture groups. A group that did not match is empty.
    pub fn groups<'a, const N: usize>(&self, text: &'a str) -> Option<[&'a str; N]> {
        let found = self.0.captures(text.as_bytes())?;
        let group = |index: usize| text.get(found.get(index + 1)?.range());
        Some(std::array::from_fn(|index| {
            group(index).unwrap_or_default()
        }))
    }

    /// Returns the first capture group that matched.
    pub fn group<'a>(&self, text: &'a str) -> Option<&'a str> {
        let found = self.0.captures(text.as_bytes())?;
        text.get(found.iter().skip(1).flatten().next()?.range())
    }

    /// Parses the first capture group that matched as a number.
    pub fn number(&self, text: &str) -> Option<u64> {
        number(self.group(text)?)
    }
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
