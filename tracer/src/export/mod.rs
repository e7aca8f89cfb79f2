//! Where records go: standard output, as text or JSON Lines, and an OpenMetrics endpoint.

pub mod endpoint;
pub mod metrics;
pub(crate) mod sink;
pub(crate) mod spool;
mod text;

use std::io::{self, BufWriter, Write};

use rdmatrace_model::{
    job::Stamp,
    record::{Missing, Record},
};

/// How records are printed.
#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Text { show_benign: bool },
}

/// Prints records through a buffer, and keeps the first write error for [`Output::flush`].
pub struct Output<W: Write> {
    out: BufWriter<W>,
    format: Format,
    status: io::Result<()>,
}

impl<W: Write> Output<W> {
    /// Makes an output that prints to `out`.
    pub fn new(out: W, format: Format) -> Self {
        Self {
            out: BufWriter::with_capacity(1 << 16, out),
            format,
            status: Ok(()),
        }
    }

    /// Prints one record, unless an earlier write has failed.
    pub fn write(&mut self, record: &Record) {
        self.write_stamped(record, Stamp::default);
    }

    /// As [`Output::write`], with the time, the host and the job.
    pub fn write_stamped(&mut self, record: &Record, stamp: impl FnOnce() -> Stamp) {
        #[derive(serde::Serialize)]
        struct Stamped<'a> {
            #[serde(flatten)]
            record: &'a Record,
            #[serde(flatten)]
            stamp: Stamp,
        }
        if self.status.is_err() {
            return;
        }
        self.status = match (self.format, record) {
            (Format::Json, _) => self.write_json(&Stamped {
                record,
                stamp: stamp(),
            }),
            (Format::Text { show_benign: false }, Record::Incident(it)) if it.benign => Ok(()),
            (Format::Text { .. }, _) => text::write(&mut self.out, record, &stamp()),
        };
    }

    /// Prints the `ready` record, with what the tracer cannot see if there is any such thing.
    pub fn write_ready(&mut self, missing: &[Missing]) {
        #[derive(serde::Serialize)]
        #[serde(tag = "type", rename = "ready")]
        struct Ready<'a> {
            missing: &'a [Missing],
        }
        match self.format {
            Format::Json if !missing.is_empty() && self.status.is_ok() => {
                self.status = self.write_json(&Ready { missing })
            }
            _ => self.write(&Record::Ready),
        }
    }

    fn write_json(&mut self, record: &impl serde::Serialize) -> io::Result<()> {
        // In one piece, so that the buffer always ends with a whole line.
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.out.write_all(&line)
    }

    /// Flushes the buffer, or returns the first error since the last flush.
    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.status, Ok(()))?;
        self.out.flush()
    }
}
