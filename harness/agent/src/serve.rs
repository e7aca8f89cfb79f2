//! The agent's end of the byte stream.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::AsFd,
    process,
    sync::{
        Arc, Mutex, PoisonError,
        mpsc::{self, Sender},
    },
    thread,
};

use nix::unistd::{dup2_stdin, dup2_stdout};
use rdmalab_modules::KernelFiles;
use rdmalab_protocol::{
    Context, Result, cannot_run,
    exec::Input,
    job::AnyJob,
    wire::{self, EVENT_MARK, ToAgent, ToHost},
};
use serde::Serialize;

use crate::{
    agent::Agent,
    capabilities, check, clock, discover, doctor, instruments,
    overhead::{perftest, turn, warm_up},
    probes, setup, trial,
};

/// Runs a job on a target that has been set up.
fn dispatch(job: AnyJob, agent: &mut Agent, host: &Host) -> Result<()> {
    match job {
        AnyJob::SpeedTest(_) | AnyJob::Setup(_) => {
            cannot_run!("the agent is set up already")
        }
        AnyJob::Introduce(job) => {
            agent.device.peer_ipv4 = Some(job.0);
            Ok(())
        }
        AnyJob::PrepareInjector(_) => {
            rdmalab_modules::injector::prepare(&KernelFiles::running()?, agent.device.driver())
                .map(host.sink())
        }
        AnyJob::Assess(_) => KernelFiles::running()
            .map(|files| rdmalab_modules::abilities::of(&files, agent.device.driver()))
            .map(host.sink()),
        AnyJob::Equip(job) => instruments::equip(*job, agent, &host.sink()),
        AnyJob::Run(job) => trial::run(*job, agent, &host.sink()),
        AnyJob::Diagnose(job) => doctor::diagnose(*job, agent, &host.sink()),
        AnyJob::Capabilities(_) => capabilities::list(agent, &host.sink()),
        AnyJob::CheckFaults(job) => check::check(*job, agent, &host.sink()),
        AnyJob::Discover(job) => discover::discover(*job, agent, &host.sink()),
        AnyJob::FindTailCalls(job) => discover::find_tail_calls(*job, agent, &host.sink()),
        AnyJob::FindCallers(job) => discover::find_callers(*job, agent, &host.sink()),
        AnyJob::WarmUp(job) => warm_up::warm_up(*job, agent, &host.sink()),
        AnyJob::Turn(job) => turn::take(*job, agent, &host.sink()),
        AnyJob::Perftest(job) => perftest::run(*job, agent, &host.sink()),
        AnyJob::Costs(job) => probes::costs::measure(*job, agent, &host.sink()),
        AnyJob::Locate(job) => probes::locate::locate(*job, agent, &host.sink()),
    }
}

struct Host(Mutex<File>);

impl Host {
    fn say(&self, message: &ToHost) {
        self.write(&[], message);
    }

    fn sink<T: Serialize>(&self) -> impl Fn(T) + Sync {
        |event| self.write(&[EVENT_MARK], &event)
    }

    fn write(&self, mark: &[u8], message: &impl Serialize) {
        let line = wire::line(message).map_err(io::Error::from);
        let mut stream = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Going on would leave a silent gap in the observations.
        if let Err(error) = line.and_then(|line| stream.write_all(&[mark, &line].concat())) {
            eprintln!("rdmalab agent: cannot write to the host: {error}");
            process::exit(1);
        }
    }
}

/// Serves jobs over standard input and output, until the input ends.
pub fn main() -> Result<u8> {
    let (input, output) = take_standard_streams().or_cannot_run("cannot take over stdio")?;
    let mut spare = output.try_clone().ok();
    let host = Arc::new(Host(Mutex::new(output)));
    host.say(&ToHost::Hello {
        version: rdmalab_protocol::version().into(),
    });
    let (mut agent, (typing, typed)) = (None, mpsc::channel());
    let mut typed = Some(typed);
    for job in listen(input, Arc::clone(&host), typing) {
        let outcome = match (job, &mut agent) {
            (job, Some(agent)) => dispatch(job, agent, &host),
            (AnyJob::Setup(job), None) => setup::set_up(
                *job,
                spare.take(),
                typed.take().unwrap_or(mpsc::channel().1),
            )
            .map(|(ready, facts)| {
                agent = Some(ready);
                host.sink()(facts);
            }),
            (_, None) => setup::speed_test(),
        };
        host.say(&ToHost::Done(outcome));
    }
    Ok(0)
}

/// Moves the stream out of reach of child processes and stray prints.
fn take_standard_streams() -> io::Result<(File, File)> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let output = io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    dup2_stdout(io::stderr())?;
    Ok((input.into(), output.into()))
}

/// Answers ticks even while a job runs, and passes the jobs on.
fn listen(input: File, host: Arc<Host>, typing: Sender<Input>) -> mpsc::Receiver<AnyJob> {
    let (jobs, queue) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(input).lines().map_while(io::Result::ok) {
            match serde_json::from_str(&line)
                .or_cannot_run("the agent cannot read the host's message")
            {
                Ok(ToAgent::Tick) => {
                    clock::host_ticked();
                    host.say(&ToHost::Alive);
                }
                Ok(ToAgent::Input(input)) => drop(typing.send(input)),
                Ok(ToAgent::Job(job)) => drop(jobs.send(job)),
                Err(error) => host.say(&ToHost::Done(Err(error))),
            }
        }
        // A job must not go on, with its faults armed, when nobody is watching.
        process::exit(0);
    });
    queue
}
