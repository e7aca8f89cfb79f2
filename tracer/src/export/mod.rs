//! Where records go: standard output, as text or JSON Lines, and an OpenMetrics endpoint.

pub mod metrics;
mod text;

use std::io::{self, BufWriter, Write};

use crate::record::{Missing, Record};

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
        if self.status.is_err() {
            return;
        }
        self.status = match (self.format, record) {
            (Format::Json, _) => self.write_json(record),
            (Format::Text { show_benign: false }, Record::Incident(incident))
                if incident.benign =>
            {
                Ok(())
            }
            (Format::Text { .. }, _) => text::write(&mut self.out, record),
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
        serde_json::to_writer(&mut self.out, record)?;
        self.out.write_all(b"\n")
    }

    /// Flushes the buffer, or returns the first error since the last flush.
    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.status, Ok(()))?;
        self.out.flush()
    }
}
