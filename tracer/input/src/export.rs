//! Logs that a collector exported as JSON or CSV, and any log that is newest first.

use std::{
    cmp::Ordering,
    fmt,
    io::{self, BufRead, Read},
};

use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::{
    clean::strip_colour,
    entry::{Entry, is_message_key},
    pattern,
    text::{LONGEST_LINE, Messages, lines},
    time::Time,
};

/// So much of a log is turned round at a time. Timestamps order the parts.
const BATCH_BYTES: usize = 4 << 20;
const BYTES_BESIDE_EACH: usize = 128;
/// Room for a title, and for what a spreadsheet adds.
const ROWS_ABOVE_HEADER: usize = 8;

/// A way of saving a log that its lines alone would misrepresent.
#[derive(Clone, Copy)]
pub enum Export {
    Json { preamble: usize },
    Csv { delimiter: u8 },
    NewestFirst,
}

/// A line of text, or of JSON, with its time.
fn entry_of_line(line: &[u8]) -> Entry {
    let wrapped = serde_json::from_slice(line)
        .ok()
        .as_ref()
        .and_then(Entry::of);
    let stamp =
        || Time::stamp(&String::from_utf8_lossy(line).to_ascii_lowercase()).map(String::from);
    wrapped.unwrap_or_else(|| Entry {
        text: line.into(),
        stamp: stamp(),
        host: None,
    })
}

/// Absent unless the line names columns, of which one has the messages.
fn delimiter_of_header(line: &[u8]) -> Option<u8> {
    let header = String::from_utf8_lossy(line);
    b",;\t".iter().copied().find(|&delimiter| {
        let mut names = header
            .split(char::from(delimiter))
            .map(|name| name.trim().trim_matches('"'));
        names.clone().count() > 1
            && names.clone().all(|name| !name.contains(':'))
            && names.any(is_message_key)
    })
}

fn order(first: &Entry, second: &Entry) -> Option<Ordering> {
    first.time()?.compare(second.time()?, true)
}

impl Export {
    /// Recognises one by its first bytes.
    pub fn of(head: &[u8], source: &dyn Messages) -> Option<Self> {
        let is_nested = pattern!(
            r#"^\s*(?:\[\s*(?:\[\s*)?\{|\x1e?\{\s*(?s:".*)?(?:"(?:events|hits|results|result)"\s*:\s*[\[{]|"#,
            r#"__REALTIME_TIMESTAMP"|"_source")|"#,
            // As `jq .` prints records.
            r#"\{\r?\n(?s:.*)"type": "(?:ready|incident|mismatch|event|process|stuck|missing|lost|stats)")"#
        );
        let preamble = pattern!(r"^(?:\s*(?:```|#|//).*\n)*")
            .span(head)
            .map_or(0, |span| span.end);
        if is_nested.is_in(&head[preamble..]) {
            return Some(Self::Json { preamble });
        }
        let mut top = head
            .split(|&byte| byte == b'\n')
            .take(ROWS_ABOVE_HEADER)
            .take_while(|line| !source.is_report(line));
        if let Some(delimiter) = top.find_map(delimiter_of_header) {
            return Some(Self::Csv { delimiter });
        }
        // Most logs are told from these by their first lines.
        let mut entries = head
            .split(|&byte| byte == b'\n')
            .map(entry_of_line)
            .filter(|entry| entry.stamp.is_some())
            .take(12);
        let (mut last, mut falls) = (entries.next()?, false);
        for entry in entries {
            match order(&last, &entry) {
                Some(Ordering::Less) => return None,
                step => (falls, last) = (falls || step == Some(Ordering::Greater), entry),
            }
        }
        let is_stamped = |line: &&[u8]| line.is_empty() || entry_of_line(line).stamp.is_some();
        let mut whole_lines = head.split(|&byte| byte == b'\n').take(12).skip(1);
        (falls && whole_lines.all(|line| is_stamped(&line))).then_some(Self::NewestFirst)
    }

    /// Gives `source` the messages, oldest first. What follows a JSON document is left in `input`.
    pub fn read(self, input: &mut dyn BufRead, source: &mut dyn Messages) -> io::Result<()> {
        let mut batch = Batch {
            source,
            entries: Vec::new(),
            bytes: 0,
            count: 0,
        };
        let outcome = match self {
            Self::Json { preamble } => io::copy(&mut input.take(preamble as u64), &mut io::sink())
                .and_then(|_| json(input, &mut batch)),
            Self::Csv { delimiter } => csv(input, delimiter, &mut batch),
            Self::NewestFirst => lines(input, |number, line| {
                batch.add(Some(number), entry_of_line(line))
            }),
        };
        batch.flush();
        outcome
    }
}

struct Batch<'a> {
    source: &'a mut dyn Messages,
    entries: Vec<(u64, Entry)>,
    bytes: usize,
    count: u64,
}

impl Batch<'_> {
    /// Without a line of its own, a message is known by its number.
    fn add(&mut self, line: Option<u64>, mut entry: Entry) {
        let plain = strip_colour(&mut entry.text);
        entry.text.truncate(plain.min(LONGEST_LINE));
        (self.bytes, self.count) = (self.bytes + plain + BYTES_BESIDE_EACH, self.count + 1);
        self.entries.push((line.unwrap_or(self.count), entry));
        if self.bytes > BATCH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let mut stamped = self
            .entries
            .iter()
            .map(|(_, entry)| entry)
            .filter(|entry| entry.stamp.is_some());
        if stamped
            .next()
            .zip(stamped.next_back())
            .and_then(|(first, last)| order(first, last))
            == Some(Ordering::Greater)
        {
            self.entries.reverse();
        }
        self.entries
            .drain(..)
            .for_each(|(line, entry)| self.source.entry(line, entry, 1));
        self.bytes = 0;
    }

    /// Takes the value if it is a message or one of the tracer's records, or else gives it back.
    fn offer(&mut self, value: Value) -> Option<Value> {
        let record = || {
            value["type"].is_string().then(|| Entry {
                text: value.to_string().into(),
                ..Entry::default()
            })
        };
        match Entry::of(&value).or_else(record) {
            Some(entry) => self.add(None, entry),
            None => return Some(value),
        }
        None
    }
}

fn csv(input: &mut dyn BufRead, delimiter: u8, batch: &mut Batch) -> io::Result<()> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(input);
    let text = |field| String::from_utf8_lossy(field).into_owned();
    let mut names = Vec::<String>::new();
    for row in reader.byte_records() {
        let row = row?;
        let mut fields = Vec::from_iter(
            row.iter()
                .map(|field| String::from_utf8_lossy(field).into_owned()),
        );
        if !names.iter().any(|name| is_message_key(name)) {
            names = fields;
            continue;
        }
        // Some tools do not quote a message that has the delimiter in it.
        let last = fields
            .split_off((names.len() - 1).min(fields.len()))
            .join(&text(std::slice::from_ref(&delimiter)));
        let object = names
            .iter()
            .cloned()
            .zip(fields.into_iter().chain([last]).map(Value::String));
        if let Some(entry) = Entry::of(&Value::Object(object.collect())) {
            batch.add(row.position().map(csv::Position::line), entry);
        }
    }
    Ok(())
}

fn json(input: &mut dyn BufRead, batch: &mut Batch) -> io::Result<()> {
    loop {
        match input.fill_buf()?.first() {
            Some(b'[' | b'{') => {
                let value = Walk(batch)
                    .deserialize(&mut serde_json::Deserializer::from_reader(&mut *input))?;
                batch.offer(value);
            }
            // `journalctl -o json-seq` starts each record so.
            Some(byte) if byte.is_ascii_whitespace() || *byte == 0x1e => input.consume(1),
            _ => return Ok(()),
        }
    }
}

/// Builds a value less the messages in its arrays, which go to the batch as they end.
struct Walk<'a, 'b>(&'a mut Batch<'b>);

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = Value;

    fn deserialize<D: serde::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = Value;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(Walk(self.0))? {
            // Enough for a message's bytes, or for a row's fields.
            let room = if item.is_number() { LONGEST_LINE } else { 256 };
            kept.extend(self.0.offer(item).filter(|_| kept.len() < room));
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut kept = serde_json::Map::new();
        while let Some(name) = members.next_key()? {
            kept.insert(name, members.next_value_seed(Walk(self.0))?);
        }
        Ok(kept.into())
    }
}
