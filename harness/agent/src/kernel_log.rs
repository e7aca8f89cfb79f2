//! The kernel's log, from a mark onwards.

use std::{
    fs::File,
    io::{ErrorKind, Read, Seek, SeekFrom},
    os::unix::fs::OpenOptionsExt,
};

use rdmalab_protocol::{Context, Result};

/// The longest record that /dev/kmsg gives.
const RECORD_BYTES: usize = 8192;
/// A kernel can print as fast as it is read.
const MOST_LINES: usize = 20_000;

/// A reader of `/dev/kmsg`.
pub(crate) struct KernelLog(File);

impl KernelLog {
    pub(crate) fn mark() -> Result<Self> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let mut file = options.open("/dev/kmsg").or_cannot_run("/dev/kmsg")?;
        file.seek(SeekFrom::End(0)).or_cannot_run("/dev/kmsg")?;
        Ok(Self(file))
    }

    /// The lines since the mark, which then moves on.
    pub(crate) fn read(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut buffer = [0; RECORD_BYTES];
        while lines.len() < MOST_LINES {
            match self.0.read(&mut buffer) {
                Ok(length @ 1..) => {
                    let record = String::from_utf8_lossy(&buffer[..length]);
                    let text = record.split_once(';').and_then(|(_, t)| t.lines().next());
                    // The kernel escapes the line breaks inside a record.
                    lines.extend(
                        text.into_iter()
                            .flat_map(|text| text.split("\\x0a"))
                            .map(String::from),
                    );
                }
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    lines.push("(the kernel's log overflowed here)".into());
                }
                _ => break,
            }
        }
        lines
    }
}
