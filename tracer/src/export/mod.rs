//! Where records go: standard output, as text or JSON Lines, and an OpenMetrics endpoint.

pub mod metrics;
mod text;

use std::io::{self, BufWriter, Write};

use crate::record::Record;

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

    fn write_json(&mut self, record: &Record) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, record)?;
        self.out.write_all(b"\n")
    }

    /// Flushes the buffer, or returns the first error since the last flush.
    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.status, Ok(()))?;
        self.out.flush()
    }
}
