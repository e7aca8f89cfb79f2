//! How a function can report failure, and so which values suit it.

use serde::{Deserialize, Serialize};

use crate::Value;

/// How a function can tell its caller that it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureStyle {
    /// A signed status.
    Errno {
        bytes: usize,
    },
    ErrPtr,
    Null,
    /// A pointer that no caller in the RDMA modules is seen to test.
    Pointer,
    False,
    /// An unsigned number or an enum, in which no value is known to mean failure.
    Number,
    /// It returns nothing, or nothing that fits a register.
    Never,
    Unknown,
}

impl FailureStyle {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Errno { .. } => "returns a status: give an errno, `success` or `raw=N`",
            Self::ErrPtr => "returns a pointer that its callers test with IS_ERR: give an errno",
            Self::Null => "returns a pointer that its callers compare with NULL: give `null`",
            Self::Pointer => "returns a pointer: give an errno or `null`",
            Self::False => "returns a bool: give `false`",
            Self::Number => "returns an unsigned number or an enum: give `raw=N` or `success`",
            Self::Never => "returns no value, so it cannot fail",
            Self::Unknown => "has no BTF, and no caller shows what it returns",
        }
    }

    pub fn suits(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Errno { bytes }, Value::Errno(_) | Value::Success | Value::Raw(_)) => {
                let unused = 64 - 8 * bytes.clamp(1, 8);
                value.bits() << unused >> unused == value.bits()
            }
            (Self::ErrPtr | Self::Pointer, Value::Errno(_))
            | (Self::Null | Self::Pointer, Value::Null)
            | (Self::False, Value::False)
            | (Self::Number, Value::Raw(_) | Value::Success) => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_suit_their_own_types_only() {
        let suited = |fails: FailureStyle| {
            let all = ["EIO", "null", "false", "success", "raw=7", "raw=4294967296"];
            let suits = |word: &&str| fails.suits(&word.parse().unwrap());
            all.into_iter().filter(suits).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            suited(FailureStyle::Errno { bytes: 4 }),
            "EIO success raw=7"
        );
        assert_eq!(
            suited(FailureStyle::Errno { bytes: 8 }),
            "EIO success raw=7 raw=4294967296"
        );
        assert_eq!(suited(FailureStyle::ErrPtr), "EIO");
        assert_eq!(suited(FailureStyle::Null), "null");
        assert_eq!(suited(FailureStyle::False), "false");
        assert_eq!(suited(FailureStyle::Never), "");
        assert_eq!(suited(FailureStyle::Unknown), "");
    }
}
