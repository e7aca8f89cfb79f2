//! Files and words as people write them. Every TOML file and every verb's name is read here.

mod source;
mod suggest;
mod verb;

use std::{fmt::Display, fs::File, io::Read, ops::RangeInclusive, path::Path};

pub use self::{
    source::{Located, Maybe, Source},
    suggest::did_you_mean,
    verb::{plain_verb, verb},
};
use crate::{
    error::{Context, Error, Result},
    workload::Size,
};

/// Reads no further than the limit, so that a wrong file is refused at once whatever its size.
pub fn read(path: &Path, most_bytes: usize) -> Result<Vec<u8>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(most_bytes as u64 + 1).read_to_end(&mut bytes))
        .or_bad_input(&name)?;
    match bytes.len() > most_bytes {
        true => Err(Error::BadInput(format!(
            "{name} is larger than the limit of {}",
            Size(most_bytes)
        ))),
        false => Ok(bytes),
    }
}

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
