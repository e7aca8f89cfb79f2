//! What the agent asks of a workload process.

use std::process::{Child, ChildStdout, Command, Stdio};

use rdmalab_protocol::{
    Context, Error, Result,
    wire::LONGEST_MESSAGE,
    workload::{Port, Spec},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{meter::message::MeterSetup, quota};

/// The last line of a workload that did all its work.
pub(crate) const DONE: &str = "done";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// Waits for a line, makes and records the calls, and waits for the end of its input.
    Record(Box<Spec>, Port),
    /// Answers requests for measurements.
    Measure(MeterSetup),
    /// Forks a process for each case of a sweep.
    Sweep(Port),
}

impl Task {
    /// `command` must run `rdmalab workload`. Its input and output become pipes.
    pub(crate) fn spawn(&self, mut command: Command) -> Result<Child> {
        command
            .arg(serde_json::to_string(self).expect("a task is plain data"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .or_cannot_run("start the workload")
    }
}

/// The messages that a workload's process prints. Providers print their own remarks among them.
pub(crate) fn replies<T: DeserializeOwned>(output: ChildStdout) -> impl Iterator<Item = Result<T>> {
    let parse = |line: String| serde_json::from_str(&line).ok();
    let lines = quota::lines(output, "the workload", LONGEST_MESSAGE);
    lines.filter_map(move |line| line.map(parse).map_err(Error::from).transpose())
}
