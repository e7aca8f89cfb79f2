//! Where records go: standard output, as text or JSON Lines, and an OpenMetrics endpoint.

mod json;
pub mod metrics;
mod text;

use std::io::{self, BufWriter, Write};

use crate::record::Record;

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Text { show_benign: bool },
}

/// Keeps the first error for `flush`, so that a caller deep in a loop need not handle it.
pub struct Output<W: Write> {
    out: BufWriter<W>,
    line: Vec<u8>,
    format: Format,
    status: io::Result<()>,
}

impl<W: Write> Output<W> {
    pub fn new(out: W, format: Format) -> Self {
        Self {
            out: BufWriter::with_capacity(1 << 16, out),
            line: Vec::new(),
            format,
            status: Ok(()),
        }
    }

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
        self.line.clear();
        json::write(&mut self.line, record)?;
        self.out.write_all(&self.line)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        std::mem::replace(&mut self.status, Ok(()))?;
        self.out.flush()
    }
}
