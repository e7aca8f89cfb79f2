//! The job behind `rdmalab exec`: the user's own program, under the tracer.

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
    Agent,
    tracer::{Line, Stopped, Tracer, TracerCommand},
};
use crate::{
    error::{Context, Error, Result},
    job::Job,
};

const POLL: Duration = Duration::from_millis(20);
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<OsString>,
    pub tracer: Option<TracerCommand>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Stdout(Chunk),
    Stderr(Chunk),
    Tracer(Line),
    /// As a shell gives it: 128 plus the number of a fatal signal.
    Exited(u8),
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
        let tracer = self.tracer.as_ref().map(Tracer::start).transpose()?;
        let mut command = agent.command(program);
        command.args(arguments);
        let child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let child = child.or_bad_input(format!("cannot run {}", program.display()))?;
        let status = follow(child, agent, tracer.as_ref(), emit)?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        emit(Event::Exited(code.unwrap_or(1) as u8));
        if let Some(tracer) = tracer {
            let mut stopped = tracer.stop();
            stopped.lines.drain(..).map(Event::Tracer).for_each(emit);
            emit(Event::TracerStopped(stopped));
        }
        Ok(())
    }
}

/// Passes on everything that the command and the tracer print, until the command ends.
fn follow(
    mut child: Child,
    agent: &Agent,
    tracer: Option<&Tracer>,
    emit: Emit,
) -> Result<ExitStatus> {
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let cgroup = agent.workload_cgroup();
    thread::scope(|scope| {
        scope.spawn(|| forward(stdout, Event::Stdout, emit));
        scope.spawn(|| forward(stderr, Event::Stderr, emit));
        let waiter = scope.spawn(move || child.wait());
        while !waiter.is_finished() {
            let lines = tracer.into_iter().flat_map(Tracer::drain);
            lines.map(Event::Tracer).for_each(emit);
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
