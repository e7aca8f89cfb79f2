//! Reads a tracer's two streams.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read},
    process::Child,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
        mpsc,
        mpsc::Receiver,
    },
    thread,
    thread::JoinHandle,
};

use rdmalab_protocol::Line;
use rdmatrace_model::record::Record;
use regex_lite::Regex;

use crate::clock::monotonic_ns;

const STDERR_LINES_KEPT: usize = 100;
/// A longer line is cut into pieces.
const LINE_BYTES: u64 = 1 << 20;

pub struct Output {
    pub lines: Receiver<Line>,
    shared: Arc<Shared>,
    readers: Vec<JoinHandle<()>>,
}

struct Shared {
    ready_pattern: Option<Regex>,
    /// Zero until the tracer is ready.
    ready_ns: AtomicU64,
    stderr: Mutex<VecDeque<String>>,
}

impl Output {
    pub fn follow(child: &mut Child, ready_pattern: Option<Regex>) -> Self {
        let shared = Arc::new(Shared {
            ready_pattern,
            ready_ns: AtomicU64::new(0),
            stderr: Mutex::default(),
        });
        let (sender, lines) = mpsc::channel();
        let (for_stdout, for_stderr) = (Arc::clone(&shared), Arc::clone(&shared));
        let stdout = each_line(child.stdout.take(), move |line| {
            if !for_stdout.becomes_ready(&line, true) {
                let _ = sender.send(line);
            }
        });
        let stderr = each_line(child.stderr.take(), move |line| {
            for_stderr.becomes_ready(&line, false);
            let mut kept = for_stderr.stderr();
            if kept.len() == STDERR_LINES_KEPT {
                kept.pop_front();
            }
            kept.push_back(line.text);
        });
        Self {
            lines,
            shared,
            readers: stdout.into_iter().chain(stderr).collect(),
        }
    }

    pub fn ready_ns(&self) -> Option<u64> {
        Some(self.shared.ready_ns.load(Ordering::Relaxed)).filter(|ns| *ns != 0)
    }

    pub fn has_ended(&self) -> bool {
        self.readers.iter().all(JoinHandle::is_finished)
    }

    pub fn stderr(&self) -> String {
        self.shared.stderr().make_contiguous().join("\n")
    }
}

impl Shared {
    fn becomes_ready(&self, line: &Line, on_stdout: bool) -> bool {
        let says_ready = || match &self.ready_pattern {
            Some(pattern) => pattern.is_match(&line.text),
            None => on_stdout && matches!(serde_json::from_str(&line.text), Ok(Record::Ready)),
        };
        let first = self.ready_ns.load(Ordering::Relaxed) == 0 && says_ready();
        if first {
            self.ready_ns.store(line.at_ns, Ordering::Relaxed);
        }
        first
    }

    fn stderr(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.stderr.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn each_line(
    stream: Option<impl Read + Send + 'static>,
    on_line: impl Fn(Line) + Send + 'static,
) -> Option<JoinHandle<()>> {
    let mut reader = BufReader::new(stream?);
    Some(thread::spawn(move || {
        let mut bytes = Vec::new();
        while let Ok(1..) = (&mut reader).take(LINE_BYTES).read_until(b'\n', &mut bytes) {
            on_line(Line {
                at_ns: monotonic_ns(),
                text: String::from_utf8_lossy(bytes.trim_ascii_end()).into(),
            });
            bytes.clear();
        }
    }))
}
