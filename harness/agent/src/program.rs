//! A user's program, running in the workload cgroup under some conditions.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    thread,
    time::{Duration, Instant},
};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use rdmalab_os::child::Preparation;
use rdmalab_protocol::{
    Context, Observation, Result, bad_input,
    exec::{Chunk, Streams, Window},
    workload::Conditions,
};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{agent::Agent, cgroup::Cgroup, conditions::Imposed};

const POLL: Duration = Duration::from_millis(20);
const CHUNK_BYTES: usize = 32 << 10;
const CHUNKS_IN_FLIGHT: usize = 16;

/// A running program. Dropping it kills the program, and lifts its conditions.
pub(crate) struct Program {
    child: Child,
    cgroup: Cgroup,
    output: Receiver<Observation>,
    input: Option<Sender<Vec<u8>>>,
    terminal: Option<File>,
    _imposed: Imposed,
}

impl Program {
    /// Imposes the conditions, and starts the program.
    pub(crate) fn start(
        agent: &Agent,
        words: &[OsString],
        conditions: &Conditions,
        streams: Streams,
    ) -> Result<Self> {
        let Some((program, arguments)) = words.split_first() else {
            return bad_input!("no command to run");
        };
        let imposed = Imposed::new(agent, conditions)?;
        let mut command = agent.command(program);
        imposed.apply(command.args(arguments));
        let joint =
            connect(&mut command, streams).or_cannot_run("cannot set up the command's streams")?;
        let mut child = command
            .spawn()
            .or_bad_input(format!("cannot run {}", program.display()))?;

        let (sender, output) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        let terminal = joint
            .as_ref()
            .filter(|_| matches!(streams, Streams::Terminal(_)));
        let copy = || terminal.and_then(|terminal| terminal.try_clone().ok());
        let stdin = child
            .stdin
            .take()
            .map(|pipe| File::from(OwnedFd::from(pipe)));
        let (input, terminal) = (copy().or(stdin).map(feed), copy());
        forward(joint, Observation::Stdout, &sender);
        forward(child.stdout.take(), Observation::Stdout, &sender);
        forward(child.stderr.take(), Observation::Stderr, &sender);
        Ok(Self {
            child,
            cgroup: agent.cgroup.clone(),
            output,
            input,
            terminal,
            _imposed: imposed,
        })
    }

    /// Passes on a moment's output. Once the program has ended, passes on the rest and gives its
    /// exit code as a shell would: 128 plus the number of a fatal signal.
    pub(crate) fn pump(&mut self, mut emit: impl FnMut(Observation)) -> Result<Option<u8>> {
        let until = Instant::now() + POLL;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            match self.output.recv_timeout(left) {
                Ok(event) => emit(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => thread::sleep(left),
            }
        }
        let Some(status) = self
            .child
            .try_wait()
            .or_cannot_run("cannot wait for the command")?
        else {
            return Ok(None);
        };
        // What the command left in the background would hold its output open.
        self.kill()?;
        self.output.iter().for_each(emit);
        Ok(Some(
            status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap_or(1) as u8,
        ))
    }

    /// Sends SIGKILL to the program and its children.
    pub(crate) fn kill(&self) -> Result<()> {
        self.cgroup.kill_all()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Queues bytes for its standard input.
    pub(crate) fn type_in(&mut self, bytes: &[u8]) {
        // A program need not read its input.
        let _ = self.input.as_ref().map(|input| input.send(bytes.into()));
    }

    /// Ends its standard input.
    pub(crate) fn close_input(&mut self) {
        self.input = None;
    }

    /// Sets the size of its terminal, if it has one.
    pub(crate) fn resize(&self, window: Window) {
        if let Some(terminal) = &self.terminal {
            // A program that has closed its terminal does not care.
            let _ = tcsetwinsize(terminal, terminal_size(window));
        }
    }
}

fn terminal_size(window: Window) -> Winsize {
    Winsize {
        ws_row: window.rows,
        ws_col: window.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

/// Gives our end of the one stream that carries both outputs, if there is one.
fn connect(command: &mut Command, streams: Streams) -> io::Result<Option<File>> {
    let (ours, theirs): (OwnedFd, OwnedFd) = match streams {
        Streams::Batch | Streams::Piped => {
            let input = if streams == Streams::Piped {
                Stdio::piped()
            } else {
                Stdio::null()
            };
            command
                .stdin(input)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
            return Ok(None);
        }
        Streams::Logged => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
        Streams::Terminal(window) => {
            let pair = nix::pty::openpty(None, None)?;
            tcsetwinsize(&pair.master, terminal_size(window))?;
            for end in [&pair.master, &pair.slave] {
                fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            }
            Preparation::TakeTerminal.add_to(command.stdin(pair.slave.try_clone()?));
            (pair.master, pair.slave)
        }
    };
    command.stdout(theirs.try_clone()?).stderr(theirs);
    Ok(Some(ours.into()))
}

impl Drop for Program {
    fn drop(&mut self) {
        // Its trial may have ended early.
        let _ = self.kill();
    }
}

fn forward(
    stream: Option<impl Read + Send + 'static>,
    event: fn(Chunk) -> Observation,
    sender: &SyncSender<Observation>,
) {
    let (Some(mut stream), sender) = (stream, sender.clone()) else {
        return;
    };
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = stream.read(&mut buffer)
            && sender.send(event(Chunk::new(&buffer[..length]))).is_ok()
        {}
    });
}

/// On a thread, since a program that does not read would hold up the agent.
fn feed(mut stream: File) -> Sender<Vec<u8>> {
    let (sender, typed) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || typed.iter().try_for_each(|bytes| stream.write_all(&bytes)));
    sender
}
