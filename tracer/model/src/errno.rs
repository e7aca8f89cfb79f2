//! Error numbers, by name.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The largest value that the kernel treats as an error number.
pub const MAX_ERRNO: i32 = 4095;

/// Meant to stay inside the kernel, yet drivers leak them.
const KERNEL_ONLY: [(i32, &str); 5] = [
    (512, "ERESTARTSYS"),
    (513, "ERESTARTNOINTR"),
    (514, "ERESTARTNOHAND"),
    (515, "ENOIOCTLCMD"),
    (524, "ENOTSUPP"),
];
const ALIASES: [(i32, &str); 2] = [
    (libc::ENOTSUP, "ENOTSUP"),
    (libc::EWOULDBLOCK, "EWOULDBLOCK"),
];

/// A positive error number. It reads and prints as its name, or as its number if it has none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Errno(pub i32);

impl Errno {
    /// The error in a kernel return value, if it is one.
    pub fn from_return(value: i64) -> Option<Self> {
        (-i64::from(MAX_ERRNO)..0)
            .contains(&value)
            .then(|| Self(-value as i32))
    }

    /// Every error number that has a name.
    pub fn named() -> impl Iterator<Item = Self> {
        let public = (1..=libc::EHWPOISON).filter(|&number| Self(number).public().is_some());
        public
            .chain(KERNEL_ONLY.map(|(number, _)| number))
            .map(Self)
    }

    fn public(self) -> Option<nix::errno::Errno> {
        Some(nix::errno::Errno::from_raw(self.0)).filter(|&e| e != nix::errno::Errno::UnknownErrno)
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (
            self.public(),
            KERNEL_ONLY.iter().find(|(number, _)| *number == self.0),
        ) {
            (Some(known), _) => write!(f, "{known:?}"),
            (None, Some((_, name))) => f.write_str(name),
            (None, None) => write!(f, "{}", self.0),
        }
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The error for text that names no errno.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown errno {0:?}")]
pub struct UnknownErrno(pub String);

impl FromStr for Errno {
    type Err = UnknownErrno;

    /// Takes `ENOMEM`, `-enomem`, `12` or `-12`.
    fn from_str(text: &str) -> Result<Self, UnknownErrno> {
        let trimmed = text.trim();
        let word = trimmed
            .strip_prefix('-')
            .unwrap_or(trimmed)
            .to_ascii_uppercase();
        let found = match word.parse() {
            Ok(number) => (1..=MAX_ERRNO).contains(&number).then_some(Self(number)),
            Err(_) => Self::named()
                .find(|errno| errno.to_string() == word)
                .or_else(|| {
                    ALIASES
                        .iter()
                        .find(|(_, name)| *name == word)
                        .map(|a| Self(a.0))
                }),
        };
        found.ok_or_else(|| UnknownErrno(text.to_owned()))
    }
}

impl Serialize for Errno {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Errno {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrNumber;
        impl de::Visitor<'_> for NameOrNumber {
            type Value = Errno;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an errno, such as \"ENOMEM\" or 12")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Errno, E> {
                text.parse().map_err(E::custom)
            }
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Errno, E> {
                self.visit_str(&number.to_string())
            }
            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Errno, E> {
                self.visit_str(&number.to_string())
            }
        }
        deserializer.deserialize_any(NameOrNumber)
    }
}

impl schemars::JsonSchema for Errno {
    fn schema_name() -> Cow<'static, str> {
        "Errno".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "integer"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree() {
        for text in ["ENOMEM", "enomem", "-ENOMEM", "12", "-12", " 12 "] {
            assert_eq!(text.parse(), Ok(Errno(12)), "{text}");
        }
        for text in ["", "0", "4096", "--12", "ENOMEN"] {
            assert!(text.parse::<Errno>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_prints_reads_back() {
        for errno in Errno::named().chain([Errno(41), Errno(MAX_ERRNO)]) {
            assert_eq!(errno.to_string().parse(), Ok(errno));
        }
        assert_eq!(Errno(524).to_string(), "ENOTSUPP");
    }
}
