//! The `exec` command.

use std::{
    ffi::OsString,
    io,
    io::Write,
    time::{Duration, Instant},
};

use rdmalab_agent::{
    exec::{Exec, Faults},
    program::Streams,
};
use rdmalab_analysis::result::{Executed, Report};
use rdmalab_lab::Target;
use rdmalab_protocol::{
    Context, Error, Fault, Folder, Licence, Log, Machine, Result, Stopped, Verdict,
    exec::Event,
    workload::{Conditions, overridden},
};
use rdmatrace_model::record::Record;

use super::{keyboard, keyboard::Keyboard};
use crate::options::Common;

const INCIDENTS: &str = "incidents.jsonl";

/// Run your own program or a shell on the target, traced, under faults and conditions
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rdmalab exec -- ibv_devinfo\n  rdmalab exec --fault ib_umem_get:ENOMEM:nth=3 -- ./my-test"
)]
pub struct Command {
    /// Make a kernel function fail, as in ib_umem_get:ENOMEM:nth=3
    #[arg(long = "fault", value_name = "FUNCTION:ERRNO[:TRIGGER]")]
    faults: Vec<Fault>,
    /// Impose a limit or break the path, as in memlock=64KiB, gid=empty or link=lost
    #[arg(long = "condition", value_name = "KEY=VALUE")]
    conditions: Vec<Conditions>,
    /// Pass standard input, or this terminal, on to the command
    #[arg(long, short)]
    interactive: bool,
    /// Start no tracer
    #[arg(long, conflicts_with = "tracer")]
    no_tracer: bool,
    /// Give up after this long, the tracer's start and stop included
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
    /// The guest's CPUs
    #[arg(long, default_value_t = Machine::default().cpus)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: u32,
    /// The guest's memory
    #[arg(long, value_name = "MIB", default_value_t = Machine::default().memory_mib)]
    #[arg(value_parser = clap::value_parser!(u32).range(256..))]
    memory: u32,
    /// The program and its arguments [default: an interactive shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    common: Common,
}

impl Command {
    pub fn run(mut self) -> Result<u8> {
        let conditions =
            (self.conditions.iter()).fold(Conditions::default(), |all, one| overridden(&all, one));
        conditions.validate().map_err(Error::BadInput)?;
        if self.command.is_empty() {
            self.command
                .push(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
            self.interactive = true;
        }
        let tracer = Some(self.common.tracer()?).filter(|_| !self.no_tracer);
        let faults = self
            .faults
            .iter()
            .map(|fault| (format!("injecting {}", fault.source), fault.licence()));
        let running = (
            format!("running {:?} as root", self.command),
            Licence::Observe,
        );
        if !self.common.go_ahead(faults.chain([running]))? {
            return Ok(0);
        }
        let folder = self.common.folder("exec")?;
        let mut target = self.common.boot(Machine {
            cpus: self.cpus,
            memory_mib: self.memory,
            ..Machine::default()
        })?;
        let faults = if self.faults.is_empty() {
            None
        } else {
            let optin = target.optin()?;
            for fault in &mut self.faults {
                optin
                    .code
                    .resolve(&mut fault.site)
                    .map_err(Error::CannotRun)?;
            }
            Some(Faults {
                list: self.faults,
                optin,
                seed: self.common.seed,
            })
        };
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let mut recorder = Recorder {
            incidents: folder.log(INCIDENTS)?,
            folder: &folder,
            executed: Executed {
                command: words.map(String::from).collect(),
                tracer: tracer.as_ref().map(|tracer| tracer.text()),
                ..Executed::default()
            },
        };
        let job = Exec {
            command: self.command,
            tracer,
            faults,
            conditions,
            streams: if self.interactive {
                keyboard::streams()
            } else {
                Streams::Batch
            },
        };
        let deadline = self.timeout.map_or(Duration::MAX, Duration::from_secs);
        let began = Instant::now();
        let mut outcome = target.run(job, deadline, |event| recorder.record(event));
        if self.interactive {
            outcome = outcome.and_then(|()| converse(&mut target, &mut recorder, began, deadline));
        }

        let executed = recorder.executed;
        summarise(&executed, &folder);
        let exit_code = executed.exit_code.unwrap_or(1);
        let verdict = verdict(&executed, &outcome);
        let mut report = Report::new(verdict, target.environment().clone(), self.common.seed);
        report.stopped = outcome.as_ref().err().map(Error::to_string);
        report.exec = Some(executed);
        folder.write("console.log", target.console())?;
        folder.finish(&report)?;
        outcome.map(|()| exit_code)
    }
}

fn converse(
    target: &mut Target,
    recorder: &mut Recorder,
    began: Instant,
    deadline: Duration,
) -> Result<()> {
    let keyboard = Keyboard::take();
    while recorder.executed.exit_code.is_none() {
        let left = deadline
            .checked_sub(began.elapsed())
            .ok_or_else(|| Error::TargetLost {
                what: format!(
                    "the job hung: it had not finished after {} s",
                    deadline.as_secs()
                ),
                console: String::new(),
            })?;
        target.run(keyboard.next_exchange(), left, |event| {
            recorder.record(event)
        })?;
    }
    Ok(())
}

struct Recorder<'a> {
    folder: &'a Folder,
    incidents: Log,
    executed: Executed,
}

impl Recorder<'_> {
    fn record(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Stdout(chunk) => pass_on(io::stdout(), chunk.as_bytes())?,
            Event::Stderr(chunk) => pass_on(io::stderr(), chunk.as_bytes())?,
            Event::Tracer(line) => self.tracer_said(&line.text)?,
            Event::Exited(code) => self.executed.exit_code = Some(code),
            Event::Injected(faults) => self.executed.faults = faults,
            Event::TracerStopped(stopped) => self.tracer_stopped(stopped)?,
        }
        Ok(())
    }

    fn tracer_said(&mut self, line: &str) -> Result<()> {
        let add = |total: &mut u64, count: u64| *total = total.saturating_add(count);
        let executed = &mut self.executed;
        match serde_json::from_str(line) {
            Ok(Record::Incident(incident)) if !incident.benign => {
                add(&mut executed.failed_calls, incident.count);
            }
            Ok(Record::Mismatch(_)) => executed.mismatches += 1,
            Ok(Record::Lost { count }) => add(&mut executed.lost, count),
            Ok(_) => {}
            Err(_) if serde_json::from_str::<serde_json::Map<_, _>>(line).is_ok() => {}
            Err(_) => return self.folder.log("tracer.log")?.append_line(line),
        }
        self.incidents.append_line(line)
    }

    fn tracer_stopped(&mut self, stopped: Stopped) -> Result<()> {
        self.executed.tracer_problem = match stopped.died_early {
            Some(how) => Some(format!("the tracer ended before the command did ({how})")),
            None if stopped.killed => Some("the tracer ignored SIGINT, and was killed".into()),
            None => None,
        };
        if stopped.stderr.is_empty() {
            return Ok(());
        }
        self.folder.log("tracer.log")?.append_line(&stopped.stderr)
    }
}

fn pass_on(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Error::Interrupted),
        written => written.or_cannot_run("cannot pass on the command's output"),
    }
}

fn verdict(executed: &Executed, outcome: &Result<()>) -> Verdict {
    let all_fired = executed.faults.iter().all(|fault| fault.fired != Some(0));
    match (outcome, executed.exit_code) {
        (Err(Error::TargetLost { .. }), _) | (_, Some(1..)) => Verdict::Fail,
        (Ok(()), Some(0)) if all_fired && executed.tracer_problem.is_none() => Verdict::Pass,
        _ => Verdict::Inconclusive,
    }
}

/// Says nothing when all is well, so that the output is the command's own.
fn summarise(executed: &Executed, folder: &Folder) {
    if let Some(problem) = &executed.tracer_problem {
        eprintln!("rdmalab: {problem}: its records may be incomplete");
    }
    for fault in executed
        .faults
        .iter()
        .filter(|fault| fault.fired == Some(0))
    {
        eprintln!(
            "rdmalab: the fault in {} never fired (calls to it: {})",
            fault.site, fault.reached
        );
    }
    let counts = [
        ("failed calls", executed.failed_calls),
        ("mismatches", executed.mismatches),
        ("lost records", executed.lost),
    ];
    let seen = counts.iter().filter(|(_, count)| *count > 0);
    let seen: Vec<_> = seen.map(|(what, n)| format!("{what}: {n}")).collect();
    if !seen.is_empty() {
        let path = folder.path().join(INCIDENTS);
        eprintln!("rdmalab: {}; see {}", seen.join(", "), path.display());
    }
}
