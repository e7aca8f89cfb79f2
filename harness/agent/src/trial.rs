//! The job that runs one trial of a scenario.

use std::{
    sync::mpsc::{self, RecvTimeoutError, SyncSender},
    thread,
    time::Duration,
};

use rdmalab_protocol::{
    Ending, Error, Flood, Line, Observation, Result, Trial, Wait,
    exec::{self, Streams},
    job::Run,
    workload::{Event, Problem},
};
use rdmatrace_model::record::{ProcessState, Record};

use crate::{
    agent::Agent,
    clients,
    clock::{Deadline, limits, monotonic_ns},
    group::{Group, Killer},
    instruments::Instruments,
    model::Baseline,
    program::Program,
    quota::Quota,
};

const COUNTER_PERIOD: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(20);
/// How long a trial waits for records. Later ones still count, unless the next trial crashes.
const SETTLE_NS: u64 = 500_000_000;
/// A tracer may hold back all the records of a process that ends at once.
const OPENING_SETTLE_NS: u64 = 3_000_000_000;
/// A tracer may look for mismatches only now and then, and hold a process's end back for late errors.
const LONG_SETTLE_NS: u64 = 5_000_000_000;
/// Beyond so many, the workload waits for the host.
const EVENTS_IN_FLIGHT: usize = 1 << 16;

type Emit<'a> = &'a (dyn Fn(Observation) + Sync);

pub(crate) fn run(job: Run, agent: &mut Agent, emit: Emit) -> Result<()> {
    let (trial, at_ns) = (Box::new(job.trial.clone()), monotonic_ns());
    emit(Observation::Begin { trial, at_ns });
    let ending = Instruments::with(agent, |agent, instruments| {
        let mut run = TrialRun {
            instruments,
            emit,
            unreported: 0,
            mismatches: Vec::new(),
            running: Vec::new(),
        };
        let ending = run.trial(agent, &job.trial, job.seed);
        instruments.disarm();
        ending
    });
    match ending {
        Ok(ending) => emit(Observation::End(ending)),
        Err(TrialError::Error(Error::CannotRun(why))) => {
            emit(Observation::Workload(Event::Skipped { why }));
            emit(Observation::End(Ending::default()));
        }
        Err(TrialError::Error(error)) => return Err(error),
        Err(TrialError::Command(flood)) => emit(Observation::Flooded {
            why: flood.to_string(),
        }),
        // It would flood every later trial too.
        Err(TrialError::Tracer(flood)) => {
            let why = flood.to_string();
            emit(Observation::TracerDied { why });
            return Err(flood.into());
        }
    }
    Ok(())
}

/// Why a trial was cut short.
#[derive(Debug, thiserror::Error)]
enum TrialError {
    #[error(transparent)]
    Error(#[from] Error),
    #[error(transparent)]
    Command(Flood),
    #[error(transparent)]
    Tracer(Flood),
}

/// Passes on what the workload, the injector and the tracer say during one trial.
struct TrialRun<'a> {
    instruments: &'a mut Instruments,
    emit: Emit<'a>,
    /// Failed calls, less those that the tracer has counted. It only decides when to stop waiting.
    unreported: i128,
    mismatches: Vec<rdmatrace_model::record::MismatchKind>,
    /// The processes whose start the tracer has recorded, and not yet their end.
    running: Vec<u32>,
}

impl TrialRun<'_> {
    fn trial(&mut self, agent: &mut Agent, trial: &Trial, seed: u64) -> Result<Ending, TrialError> {
        let mut kernel_log = agent.kernel_log()?;
        let baseline = Baseline::take(&agent.device().name)?;
        let mut ending = self.arm_and_work(agent, trial, seed)?;
        self.instruments.disarm();
        self.settle(trial)?;
        let counts = self.instruments.counts()?;
        (ending.hits, ending.dropped) = (counts.hits, counts.dropped);
        ending.audit = baseline.map(Baseline::audit).transpose()?;
        ending.warnings = kernel_log.read();
        ending
            .warnings
            .retain(|line| rdmalab_protocol::kernel_log::is_complaint(line));
        Ok(ending)
    }

    fn arm_and_work(
        &mut self,
        agent: &Agent,
        trial: &Trial,
        seed: u64,
    ) -> Result<Ending, TrialError> {
        let mut groups = Vec::new();
        if !trial.workload.is_program() {
            groups.push((Group::spawn(agent, &trial.workload)?, false));
        }
        if trial.bystander {
            groups.push((Group::bystander(agent, &trial.workload)?, true));
        }
        self.instruments.arm(&trial.faults, seed)?;
        if trial.workload.is_program() {
            return self.program(agent, trial);
        }
        Ok(Ending {
            timed_out: !self.work(groups, trial)?,
            ..Ending::default()
        })
    }

    /// Says whether the processes ended in time.
    fn work(&mut self, groups: Vec<(Group, bool)>, trial: &Trial) -> Result<bool, TrialError> {
        let killers: Vec<_> = groups.iter().map(|(group, _)| group.killer()).collect();
        let (sender, events) = mpsc::sync_channel(EVENTS_IN_FLIGHT);
        for (group, bystander) in groups {
            let sender = sender.clone();
            // Not scoped: a process that is stuck in a driver must not hold up the agent.
            thread::spawn(move || relay(group, bystander, &sender));
        }
        drop(sender);
        let mut deadline = Deadline::after(Duration::from_secs(trial.timeout_s.into()));
        let (mut in_time, mut polled_ns) = (true, 0);
        loop {
            match events.recv_timeout(POLL) {
                Ok(observation) => {
                    // Each fault at such a site costs seconds of waiting, and fails no call.
                    if trial.discovered && is_timeout(&observation) {
                        self.instruments.disarm();
                    }
                    self.pass_on(observation);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(in_time),
            }
            if monotonic_ns() - polled_ns < POLL.as_nanos() as u64 {
                continue;
            }
            polled_ns = monotonic_ns();
            if let Err(error) = self.poll() {
                killers.iter().for_each(Killer::kill);
                return Err(error);
            }
            if deadline.passed() {
                if !in_time {
                    return Ok(false);
                }
                killers.iter().for_each(Killer::kill);
                (in_time, deadline) = (false, Deadline::of(Wait::Kill));
            }
        }
    }

    fn program(&mut self, agent: &Agent, trial: &Trial) -> Result<Ending, TrialError> {
        let spec = &trial.workload;
        let words = match &spec.client {
            Some(client) => clients::command(agent, client, spec.iterations)?,
            None => spec.command.iter().map(Into::into).collect(),
        };
        let mut last_line = String::new();
        let mut program = Program::start(agent, &words, &spec.conditions, Streams::Logged)?;
        let mut deadline = Deadline::after(Duration::from_secs(trial.timeout_s.into()));
        let (mut ending, quota) = (
            Ending::default(),
            Quota::new("the command", limits().output),
        );
        while ending.exit_code.is_none() && !(ending.timed_out && deadline.passed()) {
            ending.exit_code = program.pump(|event| {
                if let exec::Event::Stdout(chunk) = event
                    && quota.charge(chunk.as_bytes().len()).is_ok()
                {
                    let text: String = String::from_utf8_lossy(chunk.as_bytes()).into();
                    text.lines()
                        .last()
                        .unwrap_or_default()
                        .clone_into(&mut last_line);
                    (self.emit)(Observation::Printed { text });
                }
            })?;
            quota.check().map_err(TrialError::Command)?;
            self.poll()?;
            if ending.exit_code.is_none() && !ending.timed_out && deadline.passed() {
                program.kill()?;
                (ending.timed_out, deadline) = (true, Deadline::of(Wait::Kill));
            }
        }
        if spec.client.is_some() && ending.exit_code == Some(clients::CANNOT_RUN) {
            return Err(Error::CannotRun(last_line).into());
        }
        // Nobody knows how many of its calls failed, so the wait for records is a full one.
        self.unreported = i128::MAX;
        Ok(ending)
    }

    /// Waits for the records that the tracer still owes.
    fn settle(&mut self, trial: &Trial) -> Result<(), TrialError> {
        // A tracer can only poll for mlx5's completion errors, and one poll must not span two trials.
        if crate::model::model().is_some()
            && trial.expects.iter().any(|expect| expect.report.is_some())
        {
            thread::sleep(COUNTER_PERIOD);
        }
        let awaited: Vec<_> = trial.expects.iter().filter_map(|e| e.mismatch).collect();
        let (began_ns, is_client) = (monotonic_ns(), trial.workload.client.is_some());
        let patience_ns = |run: &Self| {
            let lacks_mismatch = awaited.iter().any(|kind| !run.mismatches.contains(kind));
            match (is_client, run.unreported > 0 || lacks_mismatch) {
                (true, _) if run.running.is_empty() => OPENING_SETTLE_NS,
                (false, false) => 0,
                (false, true) if awaited.is_empty() => SETTLE_NS,
                _ => LONG_SETTLE_NS,
            }
        };
        self.poll()?;
        while monotonic_ns() < began_ns + patience_ns(self) {
            thread::sleep(POLL);
            self.poll()?;
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<(), TrialError> {
        for firing in self.instruments.firings() {
            self.pass_on(Observation::Fired(firing));
        }
        for Line { at_ns, text } in self.instruments.lines().map_err(TrialError::Tracer)? {
            self.pass_on(Observation::Line { at_ns, text });
        }
        Ok(())
    }

    fn pass_on(&mut self, observation: Observation) {
        match &observation {
            Observation::Workload(Event::Call(call)) if call.errno.is_some() => {
                self.unreported += 1;
                self.instruments.allow_for(1);
            }
            Observation::Workload(Event::Repeated { call, count }) if call.errno.is_some() => {
                self.unreported += i128::from(*count);
                self.instruments
                    .allow_for((*count).try_into().unwrap_or(u32::MAX));
            }
            Observation::Line { text, .. } => match serde_json::from_str(text) {
                Ok(Record::Incident(incident)) if !incident.benign => {
                    self.unreported -= i128::from(incident.count);
                }
                Ok(Record::Mismatch(mismatch)) => self.mismatches.push(mismatch.kind),
                Ok(Record::Process(process)) => {
                    self.running.retain(|&pid| pid != process.pid);
                    (self.running)
                        .extend((process.state == ProcessState::Opened).then_some(process.pid));
                }
                _ => {}
            },
            _ => {}
        }
        (self.emit)(observation);
    }
}

fn is_timeout(observation: &Observation) -> bool {
    matches!(
        observation,
        Observation::Workload(Event::Problem {
            kind: Problem::Timeout,
            ..
        })
    )
}

fn relay(mut group: Group, bystander: bool, sender: &SyncSender<Observation>) {
    group.run(&|event| {
        // Nobody listens once the trial has been given up.
        let _ = sender.send(match bystander {
            true => Observation::Bystander(event),
            false => Observation::Workload(event),
        });
    });
    group.finish();
}
