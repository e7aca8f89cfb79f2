//! One record as one line of JSON.

use serde::Serialize;

use crate::record::{Caller, Incident, Record};

/// Appends what serde_json would write, and a newline.
pub fn write(line: &mut Vec<u8>, record: &Record) -> serde_json::Result<()> {
    match record {
        Record::Incident(incident) => write_incident(line, incident)?,
        _ => serde_json::to_writer(&mut *line, record)?,
    }
    line.push(b'\n');
    Ok(())
}

/// Incidents come in storms, and serde_json spends a quarter of the time for each on escaping keys
/// and names that need none.
fn write_incident(line: &mut Vec<u8>, incident: &Incident) -> serde_json::Result<()> {
    let Incident {
        verb,
        errno,
        origin,
        chain,
        cause,
        remedy,
        evidence,
        parted_at,
        benign,
        id,
        count,
        first_ns,
        last_ns,
        caller:
            Caller {
                pid,
                tid,
                comm,
                cgroup,
                cgroup_id,
                device,
            },
    } = incident;
    let mut line = Line(line);
    line.text(r#"{"type":"incident","verb":"#, Some(verb))?;
    line.value(r#","errno":"#, errno)?;
    line.text(r#","origin":"#, origin.as_deref())?;
    line.0.extend_from_slice(br#","chain":["#);
    for (index, function) in chain.iter().enumerate() {
        line.text(if index == 0 { "" } else { "," }, Some(function))?;
    }
    line.text(r#"],"cause":"#, Some(cause))?;
    if remedy.is_some() {
        line.text(r#","remedy":"#, remedy.as_deref())?;
    }
    line.value(r#","evidence":"#, evidence)?;
    if parted_at.is_some() {
        line.text(r#","parted_at":"#, parted_at.as_deref())?;
    }
    line.value(r#","benign":"#, benign)?;
    line.value(r#","id":"#, id)?;
    line.value(r#","count":"#, count)?;
    line.value(r#","first_ns":"#, first_ns)?;
    line.value(r#","last_ns":"#, last_ns)?;
    line.value(r#","pid":"#, pid)?;
    line.value(r#","tid":"#, tid)?;
    line.text(r#","comm":"#, Some(comm))?;
    line.text(r#","cgroup":"#, cgroup.as_deref())?;
    line.value(r#","cgroup_id":"#, cgroup_id)?;
    line.text(r#","device":"#, device.as_deref())?;
    line.0.push(b'}');
    Ok(())
}

struct Line<'a>(&'a mut Vec<u8>);

impl Line<'_> {
    #[inline]
    fn value(&mut self, before: &str, value: &impl Serialize) -> serde_json::Result<()> {
        self.0.extend_from_slice(before.as_bytes());
        serde_json::to_writer(&mut *self.0, value)
    }

    #[inline]
    fn text(&mut self, before: &str, text: Option<&str>) -> serde_json::Result<()> {
        let Some(plain) = text.filter(|text| !needs_escape(text)) else {
            return self.value(before, &text);
        };
        self.0.extend_from_slice(before.as_bytes());
        self.0.push(b'"');
        self.0.extend_from_slice(plain.as_bytes());
        self.0.push(b'"');
        Ok(())
    }
}

/// With no early exit, so that it is vectorised.
fn needs_escape(text: &str) -> bool {
    text.bytes().fold(false, |found, byte| {
        found | (byte < b' ') | (byte == b'"') | (byte == b'\\')
    })
}
