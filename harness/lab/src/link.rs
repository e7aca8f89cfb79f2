//! A child process with an agent behind its standard input and output.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use rdmalab_os::child::Preparation;
use rdmalab_protocol::{
    Result,
    wire::{self, LONGEST_MESSAGE, ToAgent},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    runtime::{self, Runtime},
    time::{self, Interval, MissedTickBehavior},
};

const TICK: Duration = Duration::from_secs(1);

/// Why no line came.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Broken {
    Closed,
    /// Not even a tick was answered.
    Silent,
    Overdue,
    /// A line passed `LONGEST_MESSAGE`.
    Flooded,
    Interrupted,
}

pub(crate) struct Link {
    stream: Stream,
    child: Child,
    /// Dropping this ends the thread that started the child.
    _parent: mpsc::Sender<()>,
    runtime: Runtime,
}

struct Stream {
    /// Absent once we have hung up.
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    unsent: Vec<u8>,
    partial: Vec<u8>,
    ticks: Interval,
    /// Ticks, rather than time, so that a suspended or blocked host is not taken for a hung guest.
    silent_ticks: u64,
    ticks_left: u64,
    greeted: bool,
    /// Lines from other threads, which leave whenever nothing else is waiting to.
    queue: (
        tokio::sync::mpsc::Sender<Vec<u8>>,
        tokio::sync::mpsc::Receiver<Vec<u8>>,
    ),
}

impl Link {
    pub(crate) fn spawn(command: Command) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (mut child, parent) = spawn_tied(command)?;
        let _context = runtime.enter();
        let mut ticks = time::interval_at(time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let stream = Stream {
            input: child.stdin.take().map(ChildStdin::from_std).transpose()?,
            output: BufReader::new(ChildStdout::from_std(
                child.stdout.take().expect("stdout is piped"),
            )?),
            unsent: Vec::new(),
            partial: Vec::new(),
            ticks,
            silent_ticks: 0,
            ticks_left: 0,
            greeted: false,
            queue: tokio::sync::mpsc::channel(1),
        };
        Ok(Self {
            stream,
            child,
            _parent: parent,
            runtime,
        })
    }

    /// Queues a line, which leaves during `receive`.
    pub(crate) fn send(&mut self, line: &[u8]) {
        self.stream.unsent.extend(line);
    }

    pub(crate) fn keyboard(&self) -> InputSender {
        InputSender(self.stream.queue.0.clone())
    }

    /// Until the agent has spoken, something else may be reading.
    pub(crate) fn start_ticking(&mut self) {
        self.stream.greeted = true;
    }

    /// Closes the agent's input, and waits for the end of its output.
    pub(crate) fn hang_up(&mut self, patience: Duration) {
        if self.stream.input.take().is_none() {
            return;
        }
        let drained = async {
            let mut sink = tokio::io::sink();
            time::timeout(
                patience,
                tokio::io::copy(&mut self.stream.output, &mut sink),
            )
            .await
        };
        let _ = self.runtime.block_on(drained);
        // Give the launcher 5 s to exit.
        self.exit_status(Duration::from_secs(5));
    }

    /// Bounds the calls to `receive` that follow, taken together.
    pub(crate) fn set_deadline(&mut self, deadline: Duration) {
        self.stream.ticks_left = deadline.as_secs().saturating_add(1);
    }

    pub(crate) fn receive(&mut self, silence: Duration) -> Result<Vec<u8>, Broken> {
        self.runtime.block_on(self.stream.receive(silence))
    }

    /// How the child ended, if it does so within `patience`.
    pub(crate) fn exit_status(&mut self, patience: Duration) -> Option<ExitStatus> {
        let step = Duration::from_millis(10);
        (0..patience.div_duration_f32(step) as u32).find_map(|_| {
            thread::sleep(step);
            self.child.try_wait().ok()?
        })
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Stream {
    async fn receive(&mut self, silence: Duration) -> Result<Vec<u8>, Broken> {
        loop {
            let input = self.input.as_mut().ok_or(Broken::Closed)?;
            let room = LONGEST_MESSAGE.0.saturating_sub(self.partial.len());
            let mut output = (&mut self.output).take(room as u64);
            tokio::select! {
                biased;
                () = crate::interrupt::raised() => return Err(Broken::Interrupted),
                _ = self.ticks.tick() => self.tick(silence)?,
                written = input.write(&self.unsent), if !self.unsent.is_empty() => {
                    // A closed pipe shows on the reading side, after the lines that are still there.
                    self.unsent.drain(..written.unwrap_or(self.unsent.len()));
                }
                Some(line) = self.queue.1.recv(), if self.unsent.is_empty() => self.unsent = line,
                read = output.read_until(b'\n', &mut self.partial) => {
                    if self.partial.len() >= LONGEST_MESSAGE.0 {
                        return Err(Broken::Flooded);
                    }
                    if read.is_err() || !self.partial.ends_with(b"\n") {
                        return Err(Broken::Closed);
                    }
                    self.silent_ticks = 0;
                    return Ok(std::mem::take(&mut self.partial));
                }
            }
        }
    }

    fn tick(&mut self, silence: Duration) -> Result<(), Broken> {
        self.silent_ticks += 1;
        self.ticks_left = self.ticks_left.saturating_sub(1);
        if self.silent_ticks > silence.as_secs() {
            return Err(Broken::Silent);
        }
        if self.ticks_left == 0 {
            return Err(Broken::Overdue);
        }
        if self.greeted {
            let tick = wire::line(&ToAgent::Tick).expect("a tick has no data");
            self.unsent.extend(tick);
        }
        Ok(())
    }
}

/// Starts a child that the kernel kills when this process ends, even by SIGKILL.
///
/// The kernel watches the thread that forked, so each child gets a thread that lasts as long.
fn spawn_tied(mut command: Command) -> io::Result<(Child, mpsc::Sender<()>)> {
    // Its own group keeps the terminal's Ctrl-C from ending the child before we have.
    command.process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Preparation::SignalAtParentsEnd(Signal::SIGKILL).add_to(&mut command);
    let (report, spawned) = mpsc::channel();
    let (parent, released) = mpsc::channel();
    thread::spawn(move || {
        let _ = report.send(command.spawn());
        let _ = released.recv();
    });
    Ok((spawned.recv().map_err(io::Error::other)??, parent))
}

/// Sends what the user types to the program that a target is running.
#[derive(Clone)]
pub struct InputSender(tokio::sync::mpsc::Sender<Vec<u8>>);

impl InputSender {
    /// Waits while earlier input has yet to leave. Gives false once the target is gone.
    pub fn send(&self, input: rdmalab_protocol::exec::Input) -> bool {
        wire::line(&ToAgent::Input(input)).is_ok_and(|line| self.0.blocking_send(line).is_ok())
    }
}
