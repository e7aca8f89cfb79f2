//! What the host and an agent say to each other, one JSON value a line.

use serde::{Deserialize, Serialize};

use crate::{Result, Size};

/// Starts a line that holds a job's event, which is passed on without being parsed twice.
pub const EVENT_MARK: u8 = b'!';

/// A message from the host.
#[derive(Serialize, Deserialize)]
pub enum ToAgent {
    Job(crate::job::AnyJob),
    Input(crate::exec::Input),
    /// One second has passed on the host.
    Tick,
}

/// A message from the agent, other than a job's event.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToHost {
    /// The first message. The host says nothing until it has come.
    Hello { version: String },
    /// Answers a tick.
    Alive,
    /// Ends a job.
    Done(Result<()>),
}

/// A message as it is sent.
pub fn line(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// The longest message of an agent or a workload. A measurement of millions of steps is one message.
pub const LONGEST_MESSAGE: Size = Size(128 << 20);
