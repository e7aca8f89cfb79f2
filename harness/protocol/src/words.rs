//! Checks of the names and numbers that users type.

use std::{fmt::Display, ops::RangeInclusive};

use crate::error::Result;

/// A clause that offers the nearest of `known`, or nothing if none is near.
pub fn did_you_mean<T: AsRef<str>>(word: &str, known: impl IntoIterator<Item = T>) -> String {
    let word = word.to_lowercase();
    let reach = (word.len() / 3).max(2).min(word.len().saturating_sub(1));
    known
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(word.len()) <= reach)
        .map(|name| {
            let name = name.as_ref();
            let distance = strsim::osa_distance(&word, &name.to_lowercase());
            (distance, name.to_owned())
        })
        .filter(|(distance, _)| *distance <= reach)
        .min()
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

/// The three of `known` that are most like `word`, however far they are.
pub fn nearest(word: &str, known: impl Iterator<Item = String>) -> String {
    let mut known = Vec::from_iter(known.map(|name| (strsim::jaro_winkler(word, &name), name)));
    known.sort_by(|one, other| other.0.total_cmp(&one.0));
    Vec::from_iter(known.iter().take(3).map(|(_, name)| format!("`{name}`"))).join(", ")
}

/// Gives `value` back, or says which range `what` must be in.
pub fn within<T: PartialOrd + Display>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    match range.contains(&value) {
        true => Ok(value),
        false => Err(format!(
            "{what} must be from {} to {}, not {value}",
            range.start(),
            range.end()
        )),
    }
}
