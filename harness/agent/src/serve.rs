//! The agent's end of the byte stream.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::fd::AsFd,
    process,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
};

use nix::unistd::{dup2_stdin, dup2_stdout};
use rdmalab_protocol::{Context, Error, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    agent::Agent,
    clock,
    discover::{self, FindTailCalls},
    exec::{Exchange, Exec},
    instruments::Equip,
    job::Job,
    overhead::{perftest, turn, warm_up},
    setup::{Describe, Introduce, PrepareOptIn, SPEED_TEST, Setup, speed_test},
    sweep::{abilities, costs, survey},
    trial,
    wire::{self, EVENT_MARK, ToAgent, ToHost},
};

/// A job from the host, on offer to whoever knows its name.
struct Request<'a> {
    name: &'a str,
    job: &'a str,
    agent: &'a mut Agent,
    host: &'a Host,
}

impl Request<'_> {
    /// Runs the job if it is a `J`.
    fn run<J: Job>(&mut self) -> Option<Result<()>> {
        (self.name == J::NAME)
            .then(|| decode::<J>(self.job)?.run(self.agent, &|event| self.host.emit(&event)))
    }

    fn dispatch(&mut self) -> Result<()> {
        self.run::<Describe>()
            .or_else(|| self.run::<PrepareOptIn>())
            .or_else(|| self.run::<Introduce>())
            .or_else(|| self.run::<Equip>())
            .or_else(|| self.run::<crate::doctor::Probe>())
            .or_else(|| self.run::<Exec>())
            .or_else(|| self.run::<Exchange>())
            .or_else(|| self.run::<crate::check::Check>())
            .or_else(|| self.run::<crate::capabilities::Capabilities>())
            .or_else(|| self.run::<FindTailCalls>())
            .or_else(|| self.run::<discover::FindCallers>())
            .or_else(|| self.run::<trial::Run>())
            .or_else(|| self.run::<discover::Discover>())
            .or_else(|| self.run::<warm_up::WarmUp>())
            .or_else(|| self.run::<turn::Turn>())
            .or_else(|| self.run::<perftest::Perftest>())
            .or_else(|| self.run::<crate::sweep::trial::Try>())
            .or_else(|| self.run::<survey::Survey>())
            .or_else(|| self.run::<costs::Costs>())
            .or_else(|| self.run::<crate::sweep::locate::Locate>())
            .or_else(|| self.run::<abilities::Assess>())
            .unwrap_or_else(|| Err(Error::CannotRun(format!("unknown job {}", self.name))))
    }
}

struct Host(Mutex<File>);

impl Host {
    fn say(&self, message: &ToHost) {
        self.write(&[], message);
    }

    fn emit(&self, event: &impl Serialize) {
        self.write(&[EVENT_MARK], event);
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
    let mut agent = None;
    for (name, job) in listen(input, Arc::clone(&host)) {
        let outcome = match &mut agent {
            Some(agent) => Request {
                name: &name,
                job: &job,
                agent,
                host: &host,
            }
            .dispatch(),
            None if name == SPEED_TEST => speed_test(),
            None => decode::<Setup>(&job)
                .and_then(|setup| setup.into_agent(spare.take()))
                .map(|ready| agent = Some(ready)),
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
fn listen(input: File, host: Arc<Host>) -> mpsc::Receiver<(String, String)> {
    let (jobs, queue) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(input).lines().map_while(io::Result::ok) {
            match decode(&line) {
                Ok(ToAgent::Tick) => {
                    clock::host_ticked();
                    host.say(&ToHost::Alive);
                }
                Ok(ToAgent::Job { name, job }) => drop(jobs.send((name, job))),
                Err(error) => host.say(&ToHost::Done(Err(error))),
            }
        }
        // A job must not go on, with its faults armed, when nobody is watching.
        process::exit(0);
    });
    queue
}

fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).or_cannot_run("the agent cannot read the host's message")
}
