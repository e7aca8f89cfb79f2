//! A number of bytes, as people write it.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const UNITS: [(&str, u32); 3] = [("GiB", 30), ("MiB", 20), ("KiB", 10)];

/// Reads `4096`, `4K` or `4KiB`, and prints in the largest unit that is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |(_, shift): &&(&str, u32)| self.0 != 0 && self.0.trailing_zeros() >= *shift;
        match UNITS.iter().find(exact) {
            Some((unit, shift)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}B", self.0),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.find(|c: char| !c.is_ascii_digit());
        let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
        let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
            "" | "b" => Some(0),
            "k" | "kib" => Some(10),
            "m" | "mib" => Some(20),
            "g" | "gib" => Some(30),
            unit @ ("kb" | "mb" | "gb") => {
                let prefix = unit[..1].to_ascii_uppercase();
                return Err(format!(
                    "{text:?} could count in 1000s or in 1024s: write {number}{prefix}iB, or the bytes"
                ));
            }
            unit if unit.starts_with(['.', ',']) => {
                return Err(format!(
                    "{text:?} has a fraction or a separator: write a whole number, as in 1536KiB"
                ));
            }
            _ => None,
        };
        shift
            .and_then(|shift| number.parse::<usize>().ok()?.checked_mul(1 << shift))
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size, such as 4096, 64KiB, 2MiB or 1GiB"))
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a size, such as 4096 or \"64KiB\"")]
        enum Written {
            Bytes(usize),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Bytes(bytes) => Ok(Self(bytes)),
            Written::Text(text) => text.parse().map_err(de::Error::custom),
        }
    }
}

impl schemars::JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "integer"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_back() {
        for (bytes, text) in [
            (0, "0B"),
            (1025, "1025B"),
            (65536, "64KiB"),
            (1 << 30, "1GiB"),
        ] {
            assert_eq!(Size(bytes).to_string(), text);
            assert_eq!(text.parse(), Ok(Size(bytes)));
        }
        for text in ["64k", "64 KiB", " 64\u{a0}kib ", "65536"] {
            assert_eq!(text.parse(), Ok(Size(65536)), "{text}");
        }
        for (text, cause) in [
            ("", "not a size"),
            ("K", "not a size"),
            ("-1", "not a size"),
            ("99999999999999G", "not a size"),
            ("1.5M", "a fraction"),
            ("65,536", "a separator"),
            ("64 kB", "in 1000s or in 1024s: write 64KiB"),
        ] {
            let refusal = text.parse::<Size>().unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
