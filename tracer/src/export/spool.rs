//! Writes on a thread of its own, so that a reader who stalls holds up nothing.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

/// Some 6,000 records.
const MOST_BYTES: usize = 4 << 20;
/// A pipe takes this much at once or not at all, so an exit cuts no shorter line in two.
const PIECE_BYTES: usize = 4096;

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    lines: AtomicUsize,
    error: OnceLock<io::Error>,
}

/// A writer that never blocks. Its user asks [`Spool::is_full`], and drops what has no room.
#[derive(Clone)]
pub(crate) struct Spool {
    queue: mpsc::Sender<Vec<u8>>,
    backlog: Arc<Backlog>,
}

fn lines_in(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

impl Spool {
    pub(crate) fn new(stream: impl AsFd) -> io::Result<Self> {
        let mut file = File::from(stream.as_fd().try_clone_to_owned()?);
        let ((queue, waiting), backlog) =
            (mpsc::channel::<Vec<u8>>(), Arc::new(Backlog::default()));
        let shared = backlog.clone();
        thread::Builder::new()
            .name("output".into())
            .spawn(move || {
                for bytes in waiting {
                    let mut rest = &bytes[..];
                    while !rest.is_empty() {
                        let most = rest.len().min(PIECE_BYTES);
                        let piece;
                        (piece, rest) = rest.split_at(
                            rest[..most]
                                .iter()
                                .rposition(|&byte| byte == b'\n')
                                .map_or(most, |end| end + 1),
                        );
                        if let Err(error) = file.write_all(piece) {
                            return drop(shared.error.set(error));
                        }
                        shared.lines.fetch_sub(lines_in(piece), Relaxed);
                        shared.bytes.fetch_sub(piece.len(), Relaxed);
                    }
                }
            })?;
        Ok(Self { queue, backlog })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.backlog.bytes.load(Relaxed) > MOST_BYTES
    }

    /// Waits until all is written, the reader has taken nothing for `stall`, or `most` has passed.
    /// Gives the number of lines that are left.
    pub(crate) fn drain(&self, stall: Duration, most: Duration) -> usize {
        let (began, mut moved, mut last) = (Instant::now(), Instant::now(), usize::MAX);
        loop {
            let bytes = self.backlog.bytes.load(Relaxed);
            if bytes == 0
                || self.backlog.error.get().is_some()
                || moved.elapsed() > stall
                || began.elapsed() > most
            {
                return self.backlog.lines.load(Relaxed);
            } else if std::mem::replace(&mut last, bytes) != bytes {
                moved = Instant::now();
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.backlog.bytes.fetch_add(bytes.len(), Relaxed);
        self.backlog.lines.fetch_add(lines_in(bytes), Relaxed);
        // The thread ends only with an error, which `flush` gives.
        let _ = self.queue.send(bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.backlog.error.get().map_or(Ok(()), |error| {
            Err(io::Error::new(error.kind(), error.to_string()))
        })
    }
}

/// Prints a line on standard error, which is often the same stalled pipe as the output.
pub(crate) fn warn(text: impl Display) {
    const PATIENCE: Duration = Duration::from_millis(200);
    static ERRORS: LazyLock<io::Result<Spool>> = LazyLock::new(|| Spool::new(io::stderr()));
    if let Some(errors) = ERRORS.as_ref().ok().filter(|errors| !errors.is_full()) {
        let _ = errors
            .clone()
            .write(format!("rdmatrace: {text}\n").as_bytes());
        errors.drain(PATIENCE, PATIENCE);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_stalled_reader_gets_whole_lines_and_the_rest_is_counted() {
        let (mut reader, writer) = io::pipe().unwrap();
        let (mut spool, line, mut sent) = (Spool::new(writer).unwrap(), "x".repeat(999) + "\n", 0);
        while !spool.is_full() {
            spool.write_all(line.repeat(10).as_bytes()).unwrap();
            sent += 10;
        }
        assert!(
            spool.drain(Duration::from_millis(20), Duration::MAX) * line.len() > MOST_BYTES / 2
        );
        let mut text = vec![0; sent * line.len()];
        reader.read_exact(&mut text).unwrap();
        assert_eq!(
            (lines_in(&text), spool.drain(Duration::MAX, Duration::MAX)),
            (sent, 0)
        );
        drop(reader);
        spool.write_all(b"\n").unwrap();
        spool.drain(Duration::MAX, Duration::MAX);
        assert_eq!(spool.flush().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
