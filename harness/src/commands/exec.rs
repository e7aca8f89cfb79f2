//! The `exec` command.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
    time::Instant,
};

use rdmalab_lab::{Journal, Runner, survived};
use rdmalab_protocol::{
    Context, Error, Fault, Machine, Observation, Permission, Result, TracerCommand, bad_input,
    exec::{Console, Streams},
    job::{Equip, Run},
    workload::{Conditions, overridden},
};
use rdmalab_suites::{
    exec,
    result::{Executed, Report},
};

use super::keyboard::{self, Keyboard};
use crate::options::Common;

const INCIDENTS: &str = "incidents.jsonl";

/// Run your own program or a shell on the target, traced, under faults and conditions
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  rdmalab exec -- ibv_devinfo\n  rdmalab exec --fault ib_umem_get:ENOMEM:nth=3 -- ./my-test"
)]
pub struct Command {
    /// Inject a fault; may be repeated. A function returns an error (ib_umem_get:ENOMEM:nth=3), an
    /// allocation or a copy in it fails (rxe_queue_init:allocation, do_mmap_info:copy), a verb gets a
    /// wrong argument (create_qp:argument), the device goes or the program is killed once a QP is
    /// ready to send (traffic:remove_device, traffic:kill), or a device model refuses a command
    /// (CREATE_QP@firmware:limits_exceeded/0x1af0d2)
    #[arg(long = "fault", value_name = "SITE:WHAT[:TRIGGER]", value_parser = |text: &str| rdmalab_devices::checked(text.parse()?))]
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
    /// Stop the command and fail after this long, the tracer's start included
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
    /// How many CPUs the guest has
    #[arg(long, default_value_t = Machine::default().cpus)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=64))]
    cpus: u32,
    /// How much memory the guest has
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
            return bad_input!("{}: {}", fault.source, rdmalab_protocol::NEEDS_MODEL);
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

        let streams = if self.interactive {
            keyboard::streams()
        } else {
            Streams::Batch
        };
        let console = Console {
            words: self.command,
            streams,
        };
        let (run, equipment) = exec::plan(
            &mut runner,
            console,
            conditions,
            self.faults,
            self.common.seed,
        )?;
        let environment = runner.target()?.environment().clone();
        let journal = Journal::open(
            &folder,
            Executed {
                command: run.trial.workload.command.clone(),
                tracer: tracer.as_ref().map(TracerCommand::text),
                ..Executed::default()
            },
        )?;
        runner.record_in(&journal);
        runner.equip(Equip {
            tracer,
            ..equipment
        });
        let outcome = relay(&mut runner, run, self.timeout).and_then(|()| runner.finish());
        runner.release();
        let executed = journal.observer().clone();
        if !executed.tracer_log.is_empty() {
            folder.write("tracer.log", executed.tracer_log.join("\n") + "\n")?;
        }
        summarise(&executed, folder.path());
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

/// Runs the command to its end, with the user's input if it takes any.
fn relay(runner: &mut Runner, mut run: Run, timeout_s: Option<u64>) -> Result<()> {
    let (began, mut keyboard, mut timed_out) = (Instant::now(), None, false);
    runner.get_ready()?;
    let takes_input = run
        .console
        .as_ref()
        .is_some_and(|it| it.streams != Streams::Batch);
    let mut input = takes_input.then_some(runner.target()?.keyboard());
    let left = timeout_s.map(|limit| limit.saturating_sub(began.elapsed().as_secs()));
    run.trial.timeout_s = left
        .and_then(|left| left.try_into().ok())
        .unwrap_or(u32::MAX);
    survived(runner.trial(run, |observation| {
        match observation {
            Observation::Begin { .. } => keyboard = input.take().map(Keyboard::pass_to),
            Observation::Stdout(chunk) => pass_on(io::stdout(), chunk.as_bytes())?,
            Observation::Stderr(chunk) => pass_on(io::stderr(), chunk.as_bytes())?,
            Observation::End(ending) => timed_out = ending.timed_out,
            _ => {}
        }
        Ok(())
    })?)?;
    match timeout_s.filter(|_| timed_out) {
        Some(limit) => Err(Error::TargetLost {
            what: format!("the job hung: it had not finished after {limit} s"),
            console: String::new(),
        }),
        None => Ok(()),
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
pub(super) fn summarise(executed: &Executed, folder: &Path) {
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
        let path = folder.join(INCIDENTS);
        eprintln!("rdmalab: {}; see {}", seen.join(", "), path.display());
    }
}
