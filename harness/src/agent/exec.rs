//! The job behind `rdmalab exec`: the user's own program, traced and under faults.

use std::{
    ffi::OsString,
    io::Read,
    os::unix::process::ExitStatusExt,
    process::{Child, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    Agent, Cgroup,
    tracer::{Line, Stopped, Tracer, TracerCommand},
};
use crate::{
    accuracy::{Fault, Injector, OptIn},
    error::{Context, Error, Result},
    job::Job,
    result::Injected,
};

const POLL: Duration = Duration::from_millis(20);
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<OsString>,
    pub tracer: Option<TracerCommand>,
    pub faults: Option<Faults>,
}

#[derive(Serialize, Deserialize)]
pub struct Faults {
    pub list: Vec<Fault>,
    pub optin: OptIn,
    pub seed: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Stdout(Chunk),
    Stderr(Chunk),
    Tracer(Line),
    /// As a shell gives it: 128 plus the number of a fatal signal.
    Exited(u8),
    Injected(Vec<Injected>),
    TracerStopped(Stopped),
}

/// Any bytes. Text takes a third of the room on the wire.
#[derive(Debug, Serialize, Deserialize)]
pub enum Chunk {
    Text(String),
    Bytes(Vec<u8>),
}

impl Chunk {
    fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), |t| Self::Text(t.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

type Emit<'a> = &'a (dyn Fn(Event) + Sync);

impl Job for Exec {
    const NAME: &'static str = "exec";
    type Event = Event;

    fn run(self, agent: &mut Agent, emit: Emit) -> Result<()> {
        let Some((program, arguments)) = self.command.split_first() else {
            return Err(Error::BadInput("no command to run".into()));
        };
        let mut injection = self
            .faults
            .map(|faults| Injection::open(agent, faults))
            .transpose()?;
        let tracer = self.tracer.as_ref().map(Tracer::start).transpose()?;
        injection.iter_mut().try_for_each(Injection::arm)?;

        let mut command = agent.command(program);
        command
            .args(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = command
            .spawn()
            .or_bad_input(format!("cannot run {}", program.display()))?;
        let status = follow(child, agent.workload_cgroup(), emit, || {
            let lines = tracer.iter().flat_map(Tracer::drain);
            lines.map(Event::Tracer).for_each(emit);
            injection.iter_mut().for_each(Injection::count_firings);
        })?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        emit(Event::Exited(code.unwrap_or(1) as u8));

        if let Some(injection) = injection {
            emit(Event::Injected(injection.finish()?));
        }
        if let Some(tracer) = tracer {
            let mut stopped = tracer.stop();
            stopped.lines.drain(..).map(Event::Tracer).for_each(emit);
            emit(Event::TracerStopped(stopped));
        }
        Ok(())
    }
}

struct Injection {
    injector: Injector,
    faults: Faults,
    fired: Vec<u64>,
}

impl Injection {
    fn open(agent: &mut Agent, faults: Faults) -> Result<Self> {
        Ok(Self {
            injector: Injector::open(agent, &faults.optin, &faults.list)?,
            fired: vec![0; faults.list.len()],
            faults,
        })
    }

    fn arm(&mut self) -> Result<()> {
        self.injector.arm(&self.faults.list, self.faults.seed)
    }

    fn count_firings(&mut self) {
        for firing in self.injector.firings() {
            self.fired[firing.fault] += 1;
        }
    }

    fn finish(mut self) -> Result<Vec<Injected>> {
        self.injector.disarm();
        self.count_firings();
        let counts = self.injector.counts()?;
        let tallies = counts.hits.into_iter().zip(self.fired);
        let faults = self.faults.list.iter().zip(tallies);
        let injected = faults.map(|(fault, (reached, fired))| Injected {
            site: fault.site.to_string(),
            reached,
            fired: (counts.dropped == 0).then_some(fired),
        });
        Ok(injected.collect())
    }
}

/// Passes on what the command prints, and calls `meanwhile` often, until the command ends.
fn follow(
    mut child: Child,
    cgroup: &Cgroup,
    emit: Emit,
    mut meanwhile: impl FnMut(),
) -> Result<ExitStatus> {
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    thread::scope(|scope| {
        scope.spawn(|| forward(stdout, Event::Stdout, emit));
        scope.spawn(|| forward(stderr, Event::Stderr, emit));
        let waiter = scope.spawn(move || child.wait());
        while !waiter.is_finished() {
            meanwhile();
            thread::sleep(POLL);
        }
        // What the command left in the background would hold its output open.
        cgroup.kill_all()?;
        let status = waiter.join().expect("waiting does not panic");
        status.or_cannot_run("cannot wait for the command")
    })
}

fn forward(stream: Option<impl Read>, event: fn(Chunk) -> Event, emit: Emit) {
    let Some(mut stream) = stream else { return };
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        emit(event(Chunk::new(&buffer[..length])));
    }
}
