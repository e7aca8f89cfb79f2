//! From any number of inputs to one diagnosis.

use std::{
    io::{self, BufRead, Read},
    path::Path,
};

use rdmatrace_input::{
    DEFAULT_UNPACKED_BYTES, Entry, Error, Files, Messages, Texts, printable, read_text,
};

use crate::{
    Diagnosis, aggregator::Aggregator, recognise, recogniser::Recogniser, scan::Scanner,
    source::Source, vocabulary::Vocabulary,
};

/// Takes any number of inputs, and then gives one diagnosis.
pub struct Reader(Files<Logs>);

#[derive(Default)]
struct Logs {
    aggregator: Aggregator,
    scanner: Scanner,
    vocabulary: Vocabulary,
    /// Why the first file that is not text was left out.
    refused: Option<Error>,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new(DEFAULT_UNPACKED_BYTES)
    }
}

impl Reader {
    /// Creates a reader that lets one compressed file unpack to `most_unpacked` bytes.
    pub fn new(most_unpacked: u64) -> Self {
        Self(Files::new(Logs::default(), most_unpacked))
    }

    /// Adds a recogniser, or says what is wrong with it. It goes before the built-in ones.
    pub fn add_recogniser(&mut self, recogniser: Recogniser) -> Result<(), String> {
        self.0.texts.vocabulary.add(recogniser)
    }

    /// Reads a file, or every file in a folder and below it.
    pub fn path(&mut self, path: &Path) -> Result<(), Error> {
        self.0.path(path)
    }

    /// Reads a stream, which the diagnosis calls `name`.
    pub fn stream(&mut self, name: &str, input: impl Read) -> Result<(), Error> {
        self.0.stream(name, input)
    }

    /// Returns the diagnosis, or an error if every input was refused.
    pub fn finish(self) -> Result<Diagnosis, Error> {
        let diagnosis = self.0.texts.aggregator.finish();
        match self.0.texts.refused {
            Some(error) if diagnosis.files == 0 => Err(error),
            _ => Ok(diagnosis),
        }
    }
}

impl Texts for Logs {
    fn text(&mut self, name: &str, input: &mut dyn Read) -> Result<io::Result<()>, Error> {
        let source = Source::new(name, &mut self.aggregator, &self.vocabulary);
        let mut log = Log {
            source,
            scanner: &mut self.scanner,
        };
        let read = read_text(input, &mut log);
        let refusal = |why: String| Error::Unreadable {
            file: name.into(),
            why,
        };
        log.source
            .finish()
            .map(|()| read)
            .map_err(|newer| refusal(newer.to_string()))
    }

    fn cut_short(&mut self, name: &str, error: &io::Error) {
        let why = printable(&error.to_string());
        self.aggregator.note(format!(
            "{name} is damaged or cut short ({why}); what came before was read"
        ));
    }

    fn refuse(&mut self, error: Error) {
        self.aggregator.note(format!("skipped {error}"));
        self.refused.get_or_insert(error);
    }
}

struct Log<'a> {
    source: Source<'a>,
    scanner: &'a mut Scanner,
}

impl Messages for Log<'_> {
    fn is_report(&self, line: &[u8]) -> bool {
        recognise::reports(line)
    }

    fn entry(&mut self, number: u64, entry: Entry, lines: u64) {
        self.source.entry(number, entry);
        self.source.lines += lines - 1;
    }

    fn plain(&mut self, input: &mut dyn BufRead) -> io::Result<()> {
        self.scanner.scan(input, &mut self.source)
    }
}
