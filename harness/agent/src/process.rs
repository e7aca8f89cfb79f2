//! The hidden `rdmalab workload` command.

use std::{
    ffi::OsString,
    io::{BufRead, Write},
};

use rdmalab_protocol::{
    Context, Error, Result,
    workload::{self, Port, Spec},
};

use crate::{
    task::{DONE, Task},
    workload::recorder,
};

/// Runs the task that the first argument gives.
pub fn main(args: Vec<OsString>) -> Result<u8> {
    let task = args.first().and_then(|word| word.to_str()).unwrap_or("");
    match serde_json::from_str(task).or_bad_input("this command is for the agent: its task")? {
        Task::Record(spec, port) => record(&spec, &port)?,
        Task::Sweep(port) => crate::sweep::worker::serve(&port)?,
        Task::Measure(setup) => crate::meter::serve::serve(setup)?,
    }
    Ok(0)
}

fn record(spec: &Spec, port: &Port) -> Result<()> {
    let workload = workload::find(&spec.name)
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
