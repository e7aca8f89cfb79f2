//! Finds mlx5's completion errors in its counters. The NIC writes them straight to the program.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use rdmatrace_model::record::Event;
use rdmatrace_nldev::{
    self as nldev,
    restrack::{self, FailedQp},
};

use super::describe::explain;
use crate::{
    evidence::evidence,
    host::{self, files},
};

const DEVICES: &str = "/sys/class/infiniband";
const PERIOD: Duration = Duration::from_secs(1);
const MOST_UNREAD: usize = 256;

/// The counters of one end of a connection.
struct Side {
    name: &'static str,
    /// Every completion with an error, and the flushes among those.
    totals: [&'static str; 2],
    /// The counters that mean one status. Linux has the first two of a requester from 6.11.
    statuses: &'static [(&'static str, &'static str)],
}

const SIDES: [Side; 2] = [
    Side {
        name: "requester",
        totals: ["req_cqe_error", "req_cqe_flush_error"],
        statuses: &[
            ("req_transport_retries_exceeded", "RETRY_EXC_ERR"),
            ("req_rnr_retries_exceeded", "RNR_RETRY_EXC_ERR"),
            ("req_remote_access_errors", "REM_ACCESS_ERR"),
            ("req_remote_invalid_request", "REM_INV_REQ_ERR"),
        ],
    },
    Side {
        name: "responder",
        totals: ["resp_cqe_error", "resp_cqe_flush_error"],
        statuses: &[("resp_local_length_error", "LOC_LEN_ERR")],
    },
];

/// The counters that rise as a link or a fabric gets worse, before any request fails.
const WEAR: [&str; 6] = [
    "rx_icrc_encapsulated",
    "packet_seq_err",
    "out_of_sequence",
    "local_ack_timeout_err",
    "implied_nak_seq_err",
    "out_of_buffer",
];

/// The values of [`WEAR`], by device, port and name.
pub(crate) type PortErrors = Vec<([String; 3], u64)>;

type Reading = BTreeMap<&'static str, u64>;

/// One query gives all of a port's counters as of one moment, for three firmware commands at most.
fn read(device: &str, port: u32) -> Option<Reading> {
    let all = nldev::port_counters(nldev::device_index(device).ok()?, port).ok()?;
    let names = SIDES.iter().flat_map(|side| {
        side.totals
            .into_iter()
            .chain(side.statuses.iter().map(|row| row.0))
    });
    Some(
        names
            .chain(WEAR)
            .filter_map(|name| Some((name, *all.get(name)?)))
            .collect(),
    )
}

fn has_counters(device: &str, port: &str) -> bool {
    Path::new(&format!(
        "{DEVICES}/{device}/ports/{port}/hw_counters/{}",
        SIDES[0].totals[0]
    ))
    .exists()
}

/// Why some completion errors show neither in counters nor to a hook.
pub(crate) fn uncounted() -> Vec<String> {
    let is_hidden = |device: &String| {
        let kind = files::text(format!("{DEVICES}/{device}/node_desc")).unwrap_or_default();
        !(has_counters(device, "1") || kind == "rxe" || kind.starts_with("Software iWARP"))
    };
    let hidden = files::names(DEVICES).into_iter().filter(is_hidden);
    let mut whys = Vec::from_iter(
        hidden.map(|device| format!("the driver of {device} does not count completion errors")),
    );
    if nldev::is_exclusive().unwrap_or(false) {
        whys.push(
            "RDMA namespaces are exclusive, so the counters of a device in a pod cannot be read"
                .into(),
        );
    }
    whys
}

/// The errors between two readings, each with its side and its count.
fn errors(before: &Reading, now: &Reading) -> Vec<(&'static str, &'static str, u64)> {
    // A device that starts anew counts from zero.
    if before
        .iter()
        .any(|(name, old)| now.get(name).is_none_or(|new| new < old))
    {
        return Vec::new();
    }
    let rise = |name| {
        now.get(name)
            .zip(before.get(name))
            .map_or(0, |(new, old)| new - old)
    };
    let mut found = Vec::new();
    for side in &SIDES {
        let mut unexplained = rise(side.totals[0]).saturating_sub(rise(side.totals[1]));
        for &(counter, status) in side.statuses {
            found.push((status, side.name, rise(counter)));
            unexplained = unexplained.saturating_sub(rise(counter));
        }
        found.push(("unknown", side.name, unexplained));
    }
    found.retain(|error| error.2 > 0);
    found
}

struct Port {
    reading: Reading,
    read_ns: u64,
    /// The QPs that were in the error state at the last error.
    failed: BTreeSet<u32>,
}

impl Port {
    fn update(&mut self, device: &str, port: u32, reading: Reading, began_ns: u64) -> Vec<Event> {
        let found = errors(&self.reading, &reading);
        let (first_ns, last_ns) = (self.read_ns, host::now_ns());
        (self.reading, self.read_ns) = (reading, began_ns);
        if found.is_empty() {
            return Vec::new();
        }
        let mut qps = nldev::device_index(device)
            .and_then(restrack::failed_qps)
            .unwrap_or_default();
        let known = std::mem::replace(&mut self.failed, qps.iter().map(|qp| qp.number).collect());
        qps.retain(|qp| !known.contains(&qp.number));
        let owners = BTreeSet::from_iter(qps.iter().map(|qp| host::job::process_of(qp.thread)));
        // A QP fails once. More errors than QPs are partly those of a process that has gone.
        let are_all_here = found.iter().map(|error| error.2).sum::<u64>() <= qps.len() as u64;
        let pid = owners
            .first()
            .copied()
            .flatten()
            .filter(|_| owners.len() == 1 && are_all_here);
        let only: Option<&FailedQp> = qps.first().filter(|_| qps.len() == 1 && are_all_here);
        let event = |&(status, side, count): &(&'static str, &'static str, u64)| {
            let mut event = Event {
                wc_status: Some(status.into()),
                evidence: evidence! { side: side, source: "counters", qps_in_error: qps.len() },
                count,
                first_ns,
                last_ns,
                within_ns: Some(last_ns - first_ns),
                device: Some(device.into()),
                port: Some(port),
                qp_num: only.map(|qp| qp.number),
                peer_qp_num: only.and_then(|qp| qp.peer),
                pid,
                comm: pid
                    .and_then(|pid| files::text(format!("/proc/{pid}/comm")))
                    .map(Into::into),
                cgroup: pid.and_then(host::cgroup::of_process).map(Into::into),
                ..Event::default()
            };
            explain(
                &mut event,
                match status {
                    "RNR_RETRY_EXC_ERR" => Some("receiver_not_ready"),
                    "LOC_LEN_ERR" => Some("short_receive"),
                    _ => None,
                },
            );
            event
        };
        found.iter().map(event).collect()
    }
}

fn poll(ports: &mut BTreeMap<(String, u32), Port>) -> Vec<Event> {
    let (mut events, devices) = (Vec::new(), files::names(DEVICES));
    ports.retain(|(device, _), _| devices.contains(device));
    for device in devices {
        for port in files::names(format!("{DEVICES}/{device}/ports"))
            .iter()
            .filter_map(|name| name.parse::<u32>().ok())
        {
            let (key, began_ns) = ((device.clone(), port), host::now_ns());
            let reading = has_counters(&device, &port.to_string()).then(|| read(&device, port));
            match (reading.flatten(), ports.get_mut(&key)) {
                (Some(reading), Some(known)) => {
                    events.extend(known.update(&device, port, reading, began_ns))
                }
                (Some(reading), None) => drop(ports.insert(
                    key,
                    Port {
                        reading,
                        read_ns: began_ns,
                        failed: BTreeSet::new(),
                    },
                )),
                (None, _) => {}
            }
        }
    }
    events
}

fn port_errors(ports: &BTreeMap<(String, u32), Port>) -> PortErrors {
    let of_each = ports.iter().flat_map(|((device, number), port)| {
        let labelled = move |name: &str| {
            Some((
                [device.clone(), number.to_string(), name.into()],
                *port.reading.get(name)?,
            ))
        };
        WEAR.into_iter().filter_map(labelled)
    });
    of_each.collect()
}

/// Polls on a thread of its own, since a read waits for firmware, which may be hanging.
pub(crate) struct Poller {
    found: Receiver<Vec<Event>>,
    stop: Sender<()>,
}

impl Poller {
    /// `publish` is given the error counters at each look.
    pub(crate) fn start(publish: impl Fn(PortErrors) + Send + 'static) -> std::io::Result<Self> {
        let ((sender, found), (stop, stopped)) = (mpsc::sync_channel(MOST_UNREAD), mpsc::channel());
        thread::Builder::new()
            .name("counters".into())
            .spawn(move || {
                let mut ports = BTreeMap::new();
                while sender.send(poll(&mut ports)).is_ok()
                    && stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout)
                {
                    publish(port_errors(&ports));
                }
                let _ = sender.send(poll(&mut ports));
            })?;
        Ok(Self { found, stop })
    }

    pub(crate) fn take(&self) -> impl Iterator<Item = Event> {
        self.found.try_iter().flatten()
    }

    /// Gives what one last look finds.
    pub(crate) fn finish(self) -> Vec<Event> {
        drop(self.stop);
        std::iter::from_fn(|| self.found.recv_timeout(PERIOD).ok())
            .flatten()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flushes_and_restarts_are_no_errors() {
        let names = [
            "req_cqe_error",
            "req_cqe_flush_error",
            "req_remote_access_errors",
        ];
        let between = |before: [u64; 3], now: [u64; 3]| {
            let [before, now] = [before, now].map(|counts| names.into_iter().zip(counts).collect());
            Vec::from_iter(
                errors(&before, &now)
                    .into_iter()
                    .map(|(status, _, count)| (status, count)),
            )
        };
        assert_eq!(between([5, 4, 1], [105, 104, 1]), []);
        assert_eq!(
            between([5, 4, 1], [9, 5, 2]),
            [("REM_ACCESS_ERR", 1), ("unknown", 2)]
        );
        assert_eq!(between([5, 4, 1], [6, 0, 0]), []);
    }
}
