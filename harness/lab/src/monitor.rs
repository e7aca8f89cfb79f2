//! QEMU's monitor, through which a guest is saved and restored.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const POLL: Duration = Duration::from_millis(5);

/// Our end of a QMP connection.
pub(crate) struct Monitor {
    stream: BufReader<UnixStream>,
    patience: Duration,
    has_negotiated: bool,
}

/// The path by which QEMU's children reach a file that has no name.
pub(crate) fn path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

impl Monitor {
    /// Also gives QEMU's end. Nothing that is asked of the monitor takes longer than `patience`.
    pub(crate) fn pair(patience: Duration) -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(patience))?;
        let monitor = Self {
            stream: BufReader::new(ours),
            patience,
            has_negotiated: false,
        };
        Ok((monitor, theirs))
    }

    /// Gives the guest's whole state in a file that has no name. The guest then runs on.
    pub(crate) fn save(&mut self) -> io::Result<File> {
        let state = tempfile::tempfile()?;
        self.ask("stop", json!({}))?;
        self.ask(
            "migrate-set-parameters",
            json!({"max-bandwidth": 1_u64 << 40}),
        )?;
        self.ask(
            "migrate",
            json!({"uri": format!("exec:cat >{}", path_of(&state))}),
        )?;
        self.await_status("query-migrate", "completed")?;
        // QEMU takes this status a moment after it has called the migration complete.
        self.await_status("query-status", "postmigrate")?;
        self.ask("cont", json!({})).map(|_| state)
    }

    /// Waits until QEMU has read the state that it was started with, and lets the guest run.
    pub(crate) fn resume(&mut self) -> io::Result<()> {
        self.await_status("query-status", "paused")?;
        self.ask("cont", json!({})).map(drop)
    }

    fn await_status(&mut self, query: &str, wanted: &str) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let answer = self.ask(query, json!({}))?;
            if answer["status"] == wanted {
                return Ok(());
            } else if answer["status"] == "failed" || began.elapsed() > self.patience {
                return Err(io::Error::other(format!(
                    "QEMU answers {query} with {answer}"
                )));
            }
            thread::sleep(POLL);
        }
    }

    fn ask(&mut self, command: &str, arguments: Value) -> io::Result<Value> {
        if !std::mem::replace(&mut self.has_negotiated, true) {
            self.ask("qmp_capabilities", json!({}))?;
        }
        let request = json!({"execute": command, "arguments": arguments});
        self.stream
            .get_mut()
            .write_all(format!("{request}\n").as_bytes())?;
        // The other lines are QEMU's greeting and its events.
        for line in self.stream.by_ref().lines() {
            let mut message: Value = serde_json::from_str(&line?)?;
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            } else if let Some(error) = message.get("error") {
                return Err(io::Error::other(format!(
                    "QEMU refuses {command}: {}",
                    error["desc"]
                )));
            }
        }
        Err(io::Error::other("QEMU has ended"))
    }
}
