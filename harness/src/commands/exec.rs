//! The `exec` command.

use std::{
    ffi::OsString,
    io::{self, Write},
    time::{Duration, Instant},
};

use rdmalab_lab::{Journal, Runner, survived};
use rdmalab_protocol::{
    Context, Error, Fault, Folder, Log, Machine, Permission, Result,
    exec::{Event, Streams},
    job::{Exec, Faults},
    workload::{Conditions, overridden},
};
use rdmalab_suites::result::{Executed, Report};

use super::keyboard::{self, Keyboard};
use crate::options::Common;

const INCIDENTS: &str = "incidents.jsonl";

/// Run your own program or a shell on the target, traced, under faults and conditions
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rdmalab exec -- ibv_devinfo\n  rdmalab exec --fault ib_umem_get:ENOMEM:nth=3 -- ./my-test"
)]
pub struct Command {
    /// Make a kernel function fail, as in ib_umem_get:ENOMEM:nth=3, or a command to the firmware
    /// model, as in CREATE_QP@firmware:limits_exceeded/0x1af0d2
    #[arg(long = "fault", value_name = "FUNCTION:ERRNO[:TRIGGER]", value_parser = |text: &str| rdmalab_devices::checked(text.parse()?))]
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
    /// Give the guest one CPU, whose clock counts an instruction as a nanosecond
    #[arg(long, conflicts_with_all = ["cpus", "target"])]
    instruction_clock: bool,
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
            .map(|fault| (format!("injecting {}", fault.source), fault.permission()));
        let running = (
            format!("running {:?} as root", self.command),
            Permission::Observe,
        );
        if !self.common.go_ahead(faults.chain([running]))? {
            return Ok(0);
        }
        if let Some(fault) = self
            .faults
            .iter()
            .find(|fault| fault.is_firmware() && !self.common.is_modelled())
        {
            return Err(Error::BadInput(format!(
                "{}: {}",
                fault.source,
                rdmalab_protocol::NEEDS_MODEL
            )));
        }
        let folder = self.common.folder("exec")?;
        let machine = match self.instruction_clock {
            true => Machine::instructions(),
            false => Machine {
                cpus: self.cpus,
                ..Machine::default()
            },
        };
        let mut runner = self.common.setting()?.runner(Machine {
            memory_mib: self.memory,
            ..machine
        });

        let mut firmware_faults = (Vec::new(), self.common.seed);
        let faults = if self.faults.iter().all(Fault::is_firmware) {
            firmware_faults.0 = self.faults;
            None
        } else {
            let injector = runner.target()?.injector()?;
            for fault in &mut self.faults {
                injector
                    .code
                    .resolve(&mut fault.site)
                    .map_err(Error::CannotRun)?;
            }
            Some(Faults {
                list: self.faults,
                injector,
                seed: self.common.seed,
            })
        };
        let environment = runner.target()?.environment().clone();
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let executed = Executed {
            command: words.map(String::from).collect(),
            tracer: tracer.as_ref().map(|tracer| tracer.text()),
            ..Executed::default()
        };
        let journal = Journal::open(&folder, executed)?;
        runner.record_in(&journal);
        let mut relay = Relay {
            incidents: folder.log(INCIDENTS)?,
            folder: &folder,
            journal: &journal,
        };
        let job = Exec {
            command: self.command,
            tracer,
            faults,
            firmware_faults,
            conditions,
            streams: if self.interactive {
                keyboard::streams()
            } else {
                Streams::Batch
            },
        };
        let deadline = self.timeout.map_or(Duration::MAX, Duration::from_secs);
        let outcome = relay.follow(&mut runner, job, deadline);
        runner.release();

        let executed = journal.observer().clone();
        summarise(&executed, &folder);
        let exit_code = executed.exit_code.unwrap_or(1);
        environment
            .caveat()
            .inspect(|caveat| eprintln!("rdmalab: {caveat}"));
        let mut report = Report::new(executed.verdict(&outcome), environment, self.common.seed);
        report.stopped = outcome.as_ref().err().map(Error::to_string);
        report.exec = Some(executed);
        folder.finish(&report)?;
        outcome.map(|()| exit_code)
    }
}

/// Sends each event where it belongs.
struct Relay<'a> {
    folder: &'a Folder,
    journal: &'a Journal<Executed>,
    incidents: Log,
}

impl Relay<'_> {
    /// Runs the command to its end, with the user's input if it takes any.
    fn follow(&mut self, runner: &mut Runner, job: Exec, deadline: Duration) -> Result<()> {
        let (began, takes_input) = (Instant::now(), job.streams != Streams::Batch);
        survived(runner.attempt_within(job, Some(deadline), |event| self.relay(event))?)?;
        let keyboard = takes_input.then(Keyboard::take);
        while let Some(keyboard) = &keyboard
            && self.journal.observer().exit_code.is_none()
        {
            let left = deadline.checked_sub(began.elapsed());
            let left = left.ok_or_else(|| Error::TargetLost {
                what: format!(
                    "the job hung: it had not finished after {} s",
                    deadline.as_secs()
                ),
                console: String::new(),
            })?;
            survived(
                runner.attempt_within(keyboard.next_exchange(), Some(left), |e| self.relay(e))?,
            )?;
        }
        Ok(())
    }

    fn relay(&mut self, event: Event) -> Result<()> {
        let is_record = |text| serde_json::from_str::<serde_json::Map<_, _>>(text).is_ok();
        let remark = |text| self.folder.log("tracer.log")?.append_line(text);
        match &event {
            Event::Stdout(chunk) => return pass_on(io::stdout(), chunk.as_bytes()),
            Event::Stderr(chunk) => return pass_on(io::stderr(), chunk.as_bytes()),
            Event::Tracer(line) if is_record(&line.text) => {
                self.incidents.append_line(&line.text)?
            }
            Event::Tracer(line) => return remark(&line.text),
            Event::TracerStopped(stopped) if !stopped.stderr.is_empty() => remark(&stopped.stderr)?,
            _ => {}
        }
        self.journal.record(event)
    }
}

fn pass_on(mut stream: impl Write, bytes: &[u8]) -> Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Error::Interrupted),
        written => written.or_cannot_run("cannot pass on the command's output"),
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
    for text in executed
        .audit
        .iter()
        .flat_map(|audit| [audit.leak(), audit.loss(), audit.gap()])
        .flatten()
    {
        eprintln!("rdmalab: {text}");
    }
    let counts = [
        ("failed calls", executed.failed_calls),
        ("mismatches", executed.mismatches),
        ("events", executed.events),
        ("lost records", executed.lost),
    ];
    let seen = counts.iter().filter(|(_, count)| *count > 0);
    let seen: Vec<_> = seen.map(|(what, n)| format!("{what}: {n}")).collect();
    if !seen.is_empty() {
        let path = folder.path().join(INCIDENTS);
        eprintln!("rdmalab: {}; see {}", seen.join(", "), path.display());
    }
}
