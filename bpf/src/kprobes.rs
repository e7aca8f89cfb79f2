//! Kprobes by the hundred, through tracefs.
//!
//! Probes that share one trace event are armed together, many times faster than one by one. Their
//! definitions outlive a killed process, disarmed, until [`Kprobes::new`] clears them.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::{Path, PathBuf},
};

use crate::{Error, Link, Program, Result};

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const DEFINITIONS: &str = "kprobe_events";
const GROUP_PREFIX: &str = "rdmatrace_";
const EXPEDITED: &str = "/sys/kernel/rcu_expedited";

pub fn tracefs() -> Option<&'static Path> {
    MOUNTS
        .into_iter()
        .map(Path::new)
        .find(|mount| mount.join(DEFINITIONS).exists())
}

/// This process's group of trace events.
pub struct Kprobes {
    tracefs: PathBuf,
    group: String,
    events_made: usize,
    /// Held while the group is in use. The kernel frees the name however the process ends.
    _claim: UnixDatagram,
}

/// Probes that run one program. Dropping it disarms and removes them.
pub struct Event {
    tracefs: PathBuf,
    name: String,
    link: Option<Link>,
    /// Indices of the places that the kernel would not probe.
    pub refused: Vec<usize>,
}

fn claim(group: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(group)?)
}

/// Opened to append: truncating this file removes every kprobe on the machine.
fn definitions(tracefs: &Path) -> io::Result<File> {
    File::options().append(true).open(tracefs.join(DEFINITIONS))
}

fn remove(tracefs: &Path, event: &str) -> io::Result<()> {
    definitions(tracefs)?.write_all(format!("-:{event}\n").as_bytes())
}

impl Kprobes {
    pub fn new(tracefs: &Path) -> Result<Self> {
        let listed =
            fs::read_to_string(tracefs.join(DEFINITIONS)).map_err(Error::io("list kprobes"))?;
        let events = listed
            .lines()
            .filter_map(|line| line.split(' ').next()?.split_once(':')?.1.split_once('/'));
        let is_abandoned = |group: &str| group.starts_with(GROUP_PREFIX) && claim(group).is_ok();
        let events: BTreeSet<_> = events.collect();
        let mut hurry = None;
        for (group, event) in events.into_iter().filter(|(group, _)| is_abandoned(group)) {
            hurry.get_or_insert_with(Hurry::begin);
            // One that is armed belongs to a tracer in another network namespace, and stays.
            let _ = remove(tracefs, &format!("{group}/{event}"));
        }
        let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC)
            .map_or(0, |now| now.tv_nsec());
        let group = format!("{GROUP_PREFIX}{}_{now}", std::process::id());
        let claim = claim(&group).map_err(Error::io("claim a name for kprobes"))?;
        Ok(Self {
            tracefs: tracefs.to_owned(),
            group,
            events_made: 0,
            _claim: claim,
        })
    }

    /// Each place is `[MODULE:]SYMBOL[+OFFSET]`. `label` starts the event's name.
    pub fn attach(
        &mut self,
        label: &str,
        on_return: bool,
        places: &[String],
        program: &Program,
    ) -> Result<Event> {
        self.events_made += 1;
        let name = format!("{}/{label}_{}", self.group, self.events_made);
        let mut file = definitions(&self.tracefs).map_err(Error::io("define kprobes"))?;
        let mut event = Event {
            tracefs: self.tracefs.clone(),
            name,
            link: None,
            refused: Vec::new(),
        };
        let kind = if on_return { 'r' } else { 'p' };
        for (index, place) in places.iter().enumerate() {
            if file
                .write_all(format!("{kind}:{} {place}\n", event.name).as_bytes())
                .is_err()
            {
                event.refused.push(index);
            }
        }
        if event.refused.len() < places.len() {
            let id = fs::read_to_string(self.tracefs.join("events").join(&event.name).join("id"));
            let id = id.and_then(|id| id.trim().parse().map_err(io::Error::other));
            event.link =
                Some(program.attach_trace_event(id.map_err(Error::io("find a kprobe event"))?)?);
        }
        Ok(event)
    }

    /// The label of each probe of this group, with how often it was hit.
    pub fn hits(&self) -> Vec<(String, u64)> {
        let read = |file| fs::read_to_string(self.tracefs.join(file)).unwrap_or_default();
        // The profile gives no group, but lists the probes in the order of their definitions.
        let (listed, profile) = (read(DEFINITIONS), read("kprobe_profile"));
        let ours = format!(":{}/", self.group);
        let lines = listed
            .lines()
            .zip(profile.lines())
            .filter(|(definition, _)| definition.contains(&ours));
        let hit = |(_, line): (_, &str)| {
            let mut words = line.split_whitespace();
            Some((
                words.next()?.rsplit_once('_')?.0.to_owned(),
                words.next()?.parse().ok()?,
            ))
        };
        lines.filter_map(hit).collect()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.link = None;
        let _ = remove(&self.tracefs, &self.name);
    }
}

/// Expedites RCU while it lives. Removing a kprobe waits for a grace period, some 15 ms, and
/// nothing lets many share one.
pub struct Hurry {
    restore: bool,
}

impl Hurry {
    pub fn begin() -> Self {
        let is_off = fs::read_to_string(EXPEDITED).is_ok_and(|value| value.trim() == "0");
        Self {
            restore: is_off && fs::write(EXPEDITED, "1").is_ok(),
        }
    }
}

impl Drop for Hurry {
    fn drop(&mut self) {
        if self.restore {
            let _ = fs::write(EXPEDITED, "0");
        }
    }
}
