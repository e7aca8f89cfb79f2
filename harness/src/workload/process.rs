//! The hidden `rdmalab workload` command.

use std::{
    ffi::OsString,
    io::{BufRead, Write},
    process::{Child, Command, Stdio},
};

use serde::{Deserialize, Serialize};

use super::{Port, Spec, catalog, recorder};
use crate::error::{Context, Error, Result};

/// The last line of a workload that did all its work.
pub(super) const DONE: &str = "done";

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    /// Waits for a line, makes and records the calls, and waits for the end of its input.
    Record(Box<Spec>, Port),
    /// Answers requests for measurements.
    Measure(Port, crate::target::Clock),
    /// Forks a process for each case of a sweep.
    Sweep(Port),
}

impl Task {
    /// `command` must run `rdmalab workload`. Its input and output become pipes.
    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        command
            .arg(serde_json::to_string(self).expect("a task is plain data"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .or_cannot_run("start the workload")
    }
}

pub fn main(args: Vec<OsString>) -> Result<u8> {
    let task = args.first().and_then(|word| word.to_str()).unwrap_or("");
    match serde_json::from_str(task).or_bad_input("this command is for the agent: its task")? {
        Task::Record(spec, port) => record(&spec, &port)?,
        Task::Sweep(port) => crate::sweep::guest::worker::serve(&port)?,
        Task::Measure(port, clock) => crate::overhead::meter::serve(port, clock)?,
    }
    Ok(0)
}

fn record(spec: &Spec, port: &Port) -> Result<()> {
    let workload = catalog::find(&spec.name)
        .ok_or_else(|| Error::BadInput(format!("unknown workload {:?}", spec.name)))?;
    let mut input = std::io::stdin().lock().lines();
    if input.next().is_none() {
        return Ok(());
    }
    std::thread::scope(|scope| {
        let work = || recorder::run_thread(workload, spec, port);
        for _ in 1..spec.threads {
            let thread = std::thread::Builder::new().spawn_scoped(scope, work);
            thread.or_cannot_run("start a workload thread")?;
        }
        work();
        Ok::<_, Error>(())
    })?;
    writeln!(std::io::stdout(), "{DONE}").or_cannot_run("report to the agent")?;
    input.next();
    Ok(())
}
