//! Kprobes by the hundred, through tracefs.
//!
//! Probes that share one trace event are armed together, many times faster than one by one. An
//! event is named after its probes, so tracers share it, and a start takes over what a killed tracer
//! left defined. The kernel disarms an event, and lets it be removed, once no process has it open.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    path::Path,
};

use crate::{Error, Link, Program, Result};

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const DEFINITIONS: &str = "kprobe_events";
const GROUP: &str = "rdmatrace";
const EXPEDITED: &str = "/sys/kernel/rcu_expedited";

/// The tracefs mount.
#[derive(Clone, Copy)]
pub struct Kprobes(&'static Path);

/// Probes that run one program. Dropping it disarms them.
pub struct Event {
    pub name: String,
    _link: Option<Link>,
    /// The places that the kernel would not probe.
    pub refused: Vec<String>,
}

/// Defines and removes events, under a lock that keeps one tracer from removing what another has
/// defined and not yet armed.
pub struct Editor {
    tracefs: &'static Path,
    file: File,
    /// The places of each event of the group, as of the start of the edit.
    defined: BTreeMap<String, BTreeSet<String>>,
}

/// Each line's event and place, or `None` for another tool's probe.
fn parse(listed: &str) -> impl Iterator<Item = Option<(&str, &str)>> {
    listed.lines().map(|line| {
        line.split_once(':')?
            .1
            .strip_prefix(GROUP)?
            .strip_prefix('/')?
            .split_once(' ')
    })
}

impl Kprobes {
    /// Finds a tracefs mount that has kprobe events.
    pub fn find() -> Option<Self> {
        MOUNTS
            .into_iter()
            .map(Path::new)
            .find(|mount| mount.join(DEFINITIONS).exists())
            .map(Self)
    }

    /// Waits for the lock on the tracers' events, and returns their editor.
    pub fn edit(self) -> Result<Editor> {
        let path = self.0.join(DEFINITIONS);
        // Opened to append: truncating this file removes every kprobe on the machine.
        let file = File::options()
            .append(true)
            .open(&path)
            .and_then(|file| file.lock().map(|()| file));
        let file = file.map_err(Error::io(format_args!("open {}", path.display())))?;
        let mut defined = BTreeMap::<_, BTreeSet<_>>::new();
        for (event, place) in
            parse(&fs::read_to_string(path).map_err(Error::io("list kprobes"))?).flatten()
        {
            defined
                .entry(event.to_owned())
                .or_default()
                .insert(place.to_owned());
        }
        Ok(Editor {
            tracefs: self.0,
            file,
            defined,
        })
    }

    /// Reads how often each probe has been hit since it was defined, by event and place.
    pub fn hits(self) -> BTreeMap<(String, String), u64> {
        let read = |file| fs::read_to_string(self.0.join(file)).unwrap_or_default();
        // The profile gives no group or place, but lists the probes in the order of their definitions.
        let (listed, profile) = (read(DEFINITIONS), read("kprobe_profile"));
        let hit = |(probe, line): (Option<(&str, &str)>, &str)| {
            let (event, place) = probe?;
            Some((
                (event.to_owned(), place.to_owned()),
                line.split_whitespace().nth(1)?.parse().ok()?,
            ))
        };
        parse(&listed)
            .zip(profile.lines())
            .filter_map(hit)
            .collect()
    }
}

impl Editor {
    /// Defines probes at `places` as one event, and arms it with `program`. Each place is
    /// `[MODULE:]SYMBOL[+OFFSET]`, with a decimal offset that is not zero.
    pub fn attach(
        &mut self,
        label: &str,
        on_return: bool,
        places: &[String],
        program: &Program,
    ) -> Result<Event> {
        self.attach_as(if on_return { "r" } else { "p" }, label, places, program)
    }

    /// As [`Editor::attach`] on return, for functions in which many threads can wait at once. The
    /// kernel's default would miss the returns of all but two threads for each CPU.
    pub fn attach_to_waits(
        &mut self,
        label: &str,
        places: &[String],
        program: &Program,
    ) -> Result<Event> {
        // This is the most threads that the kernel allows.
        self.attach_as("r4096", label, places, program)
    }

    fn attach_as(
        &mut self,
        kind: &str,
        label: &str,
        places: &[String],
        program: &Program,
    ) -> Result<Event> {
        let mut digest = DefaultHasher::new();
        places.hash(&mut digest);
        let name = format!("{label}_{:016x}", digest.finish());
        let defined = self.defined.entry(name.clone()).or_default();
        let mut refused = Vec::new();
        for place in places {
            if defined.contains(place)
                || self
                    .file
                    .write_all(format!("{kind}:{GROUP}/{name} {place}\n").as_bytes())
                    .is_ok()
            {
                defined.insert(place.clone());
            } else {
                refused.push(place.clone());
            }
        }
        let mut link = None;
        if !defined.is_empty() {
            let id = fs::read_to_string(self.tracefs.join(format!("events/{GROUP}/{name}/id")));
            let id = id.and_then(|id| id.trim().parse().map_err(io::Error::other));
            link = Some(program.attach_trace_event(id.map_err(Error::io("find a kprobe event"))?)?);
        }
        Ok(Event {
            name,
            _link: link,
            refused,
        })
    }

    /// Removes every event of the group that no tracer has armed, but for those to `keep`.
    pub fn sweep(&mut self, keep: impl Fn(&str) -> bool) {
        let mut expedited = None;
        self.defined.retain(|event, _| {
            keep(event) || {
                expedited.get_or_insert_with(ExpeditedRcu::begin);
                self.file
                    .write_all(format!("-:{GROUP}/{event}\n").as_bytes())
                    .is_err()
            }
        });
    }
}

/// Expedites RCU while it lives. Removing a kprobe waits for a grace period, some 15 ms, and
/// nothing lets many share one.
struct ExpeditedRcu {
    restore: bool,
}

impl ExpeditedRcu {
    fn begin() -> Self {
        let is_off = fs::read_to_string(EXPEDITED).is_ok_and(|value| value.trim() == "0");
        Self {
            restore: is_off && fs::write(EXPEDITED, "1").is_ok(),
        }
    }
}

impl Drop for ExpeditedRcu {
    fn drop(&mut self) {
        if self.restore {
            let _ = fs::write(EXPEDITED, "0");
        }
    }
}
