//! `rdmatrace check`, and the socket on which the running tracer answers it.
//!
//! The socket is abstract, so it leaves no file, and no answer can outlive its tracer.

use std::{
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::mpsc,
    thread,
    time::Duration,
};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use serde::{Deserialize, Serialize};

use super::Fault;
use crate::error::Result;

const SOCKET: &str = "rdmatrace";
/// The version of the JSON that it prints.
const SCHEMA: u32 = 1;
const PATIENCE: Duration = Duration::from_millis(800);
const LONGEST_ANSWER: u64 = 1 << 20;

/// The options of `rdmatrace check`.
#[derive(clap::Args)]
pub(crate) struct Command {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What the tracer knows of its host.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub faults: Vec<Fault>,
    /// Why there may be a fault that it does not list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
}

fn ask() -> io::Result<Answer> {
    let tracer = UnixStream::connect_addr(&SocketAddr::from_abstract_name(SOCKET)?)?;
    // Any user can take an abstract name, and must not be able to drain the host.
    if getsockopt(&tracer, PeerCredentials)?.uid() != 0 {
        return Err(io::Error::other(
            "its socket is held by a user other than root",
        ));
    }
    Ok(serde_json::from_reader(io::BufReader::new(
        tracer.take(LONGEST_ANSWER),
    ))?)
}

impl Command {
    /// Prints one answer, and gives the exit code.
    pub fn run(self) -> Result<u8> {
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || sender.send(ask()));
        let answer = answers
            .recv_timeout(PATIENCE)
            .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        let answer = answer.unwrap_or_else(|error| Answer {
            doubt: Some(format!(
                "no tracer answers ({error}): start rdmatrace, with no filter"
            )),
            ..Answer::default()
        });
        let describe = |fault: &Fault| {
            let mut text = fault.reason.clone();
            text.extend(
                fault
                    .device
                    .iter()
                    .map(|name| format!(" on {}", name.escape_debug())),
            );
            text.extend(fault.port.map(|port| format!(" port {port}")));
            text
        };
        let (code, verdict, text) = match (&answer.faults[..], &answer.doubt) {
            ([], None) => (0, "healthy", "healthy".into()),
            ([], Some(doubt)) => (3, "unknown", format!("cannot tell: {doubt}")),
            (faults, _) => (
                1,
                "at_fault",
                Vec::from_iter(faults.iter().map(describe)).join("; "),
            ),
        };
        let mut json = serde_json::json!(answer);
        (json["schema"], json["verdict"]) = (SCHEMA.into(), verdict.into());
        writeln!(
            io::stdout(),
            "{}",
            if self.json { json.to_string() } else { text }
        )?;
        Ok(code)
    }
}

/// Answers on a thread of its own. While another tracer has the socket, it waits for its turn.
pub(crate) fn serve(answer: impl Fn() -> Answer + Send + 'static) -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(SOCKET)?;
    let work = move || loop {
        let listener = UnixListener::bind_addr(&address);
        for mut client in listener
            .iter()
            .flat_map(UnixListener::incoming)
            .map_while(io::Result::ok)
        {
            // An answer fits in the socket's buffer, so no client can hold this up.
            let _ = client.set_nonblocking(true);
            let _ = client.write_all(serde_json::json!(answer()).to_string().as_bytes());
        }
        thread::sleep(Duration::from_secs(1));
    };
    thread::Builder::new()
        .name("check".into())
        .spawn(work)
        .map(drop)
}
