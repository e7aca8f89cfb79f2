//! The hidden `rdmalab workload` command.

use serde::{Deserialize, Serialize};

use super::{Port, Spec};
use crate::error::{Context, Error, Result};

/// The last line of a workload that did all its work.
pub(super) const DONE: &str = "done";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Record(Spec, Port),
}

pub fn main(args: Vec<std::ffi::OsString>) -> Result<u8> {
    let task = args.first().and_then(|word| word.to_str()).unwrap_or("");
    let Task::Record(spec, _) = serde_json::from_str(task).or_bad_input("the task")?;
    Err(Error::CannotRun(format!("no workload {}", spec.name)))
}
