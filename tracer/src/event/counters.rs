//! Finds a NIC's completion errors in its counters. The NIC writes them straight to the program.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

use rdmatrace_model::{cause::Cause, record::Event};
use rdmatrace_nldev as nldev;
use rdmatrace_nldev::{
    Device,
    restrack::{self, Qp},
};

use super::describe::explain;
use crate::{
    evidence::evidence,
    host::{self, files, netns},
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
            // This is bnxt_re's name for the same.
            ("max_retry_exceeded", "RETRY_EXC_ERR"),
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
fn read(device: &Device, port: u32) -> Option<Reading> {
    let all = nldev::port_counters(device.index, port).ok()?;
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

/// Why some completion errors show neither in counters nor to a hook.
pub(crate) fn uncounted() -> Vec<String> {
    let is_hidden = |device: &String| {
        let kind = files::text(format!("{DEVICES}/{device}/node_desc")).unwrap_or_default();
        let total = format!(
            "{DEVICES}/{device}/ports/1/hw_counters/{}",
            SIDES[0].totals[0]
        );
        !(Path::new(&total).exists() || kind == "rxe" || kind.starts_with("Software iWARP"))
    };
    let hidden = files::names(DEVICES).into_iter().filter(is_hidden);
    let mut whys = Vec::from_iter(
        hidden.map(|device| format!("the driver of {device} does not count completion errors")),
    );
    let refusal = netns::others()
        .first()
        .and_then(|namespace| netns::within(namespace, || ()).err());
    if refusal.is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        whys.push(
            "RDMA namespaces are exclusive, and the tracer may not enter those of pods".into(),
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

/// Whether some process has a protection domain and no connected QP that the kernel knows. It may
/// have made its QPs with DEVX, and the port counts their errors with all the others.
fn has_unlisted_qps(device: &Device, qps: &[Qp]) -> bool {
    let processes = |threads: BTreeSet<u32>| {
        BTreeSet::from_iter(threads.into_iter().filter_map(host::job::process_of))
    };
    let listed = processes(
        qps.iter()
            .filter(|qp| qp.peer.is_some())
            .map(|qp| qp.thread)
            .collect(),
    );
    let all = processes(
        restrack::owners(device.index)
            .into_iter()
            .flatten()
            .collect(),
    );
    !all.is_subset(&listed)
}

/// By the device's index, which it keeps in any namespace, and the port's number.
type Ports = BTreeMap<(u32, u32), Port>;

struct Port {
    device: String,
    /// Empty if the driver has none of the counters, and then the port is not read again.
    reading: Reading,
    read_ns: u64,
    /// The QPs that were in the error state at the last error.
    failed: BTreeSet<u32>,
}

impl Port {
    fn update(
        &mut self,
        device: &Device,
        port: u32,
        reading: Reading,
        began_ns: u64,
    ) -> Vec<Event> {
        let found = errors(&self.reading, &reading);
        let (first_ns, last_ns) = (self.read_ns, host::now_ns());
        (self.reading, self.read_ns) = (reading, began_ns);
        if found.is_empty() {
            return Vec::new();
        }
        let mut qps = restrack::qps(device.index).unwrap_or_default();
        let has_unlisted = has_unlisted_qps(device, &qps);
        qps.retain(|qp| qp.has_failed);
        let known = std::mem::replace(&mut self.failed, qps.iter().map(|qp| qp.number).collect());
        qps.retain(|qp| !known.contains(&qp.number));
        let owners = BTreeSet::from_iter(qps.iter().map(|qp| host::job::process_of(qp.thread)));
        // A QP fails once. More errors than QPs are partly those of a process that has gone.
        let are_all_here =
            found.iter().map(|error| error.2).sum::<u64>() <= qps.len() as u64 && !has_unlisted;
        let pid = owners
            .first()
            .copied()
            .flatten()
            .filter(|_| owners.len() == 1 && are_all_here);
        let only: Option<&Qp> = qps.first().filter(|_| qps.len() == 1 && are_all_here);
        let event = |&(status, side, count): &(&'static str, &'static str, u64)| {
            let mut event = Event {
                wc_status: Some(status.into()),
                evidence: evidence! { side: side, source: "counters", qps_in_error: qps.len() },
                count,
                first_ns,
                last_ns,
                within_ns: Some(last_ns - first_ns),
                device: Some(device.name.as_str().into()),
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
            (event.evidence).extend(has_unlisted.then(|| ("unlisted_qps".into(), true.into())));
            explain(
                &mut event,
                match status {
                    "RNR_RETRY_EXC_ERR" => Some(Cause::ReceiverNotReady),
                    "LOC_LEN_ERR" => Some(Cause::ShortReceive),
                    _ => None,
                },
            );
            event
        };
        found.iter().map(event).collect()
    }
}

/// Reads the ports of this thread's namespace, and moves each from `before` to `ports`.
fn poll_namespace(before: &mut Ports, ports: &mut Ports) -> Vec<Event> {
    let mut events = Vec::new();
    for device in nldev::devices().unwrap_or_default() {
        for number in 1..=device.ports {
            let (key, began_ns) = ((device.index, number), host::now_ns());
            if ports.contains_key(&key) {
                continue;
            }
            let mut known = before.remove(&key);
            let is_counted = known.as_ref().is_none_or(|port| !port.reading.is_empty());
            match (
                is_counted.then(|| read(&device, number)).flatten(),
                &mut known,
            ) {
                (Some(reading), Some(port)) => {
                    port.device.clone_from(&device.name);
                    events.extend(port.update(&device, number, reading, began_ns));
                }
                (Some(reading), None) => {
                    known = Some(Port {
                        device: device.name.clone(),
                        reading,
                        read_ns: began_ns,
                        failed: BTreeSet::new(),
                    })
                }
                (None, _) => {}
            }
            ports.extend(known.map(|port| (key, port)));
        }
    }
    events
}

fn poll(ports: &mut Ports) -> Vec<Event> {
    let mut before = std::mem::take(ports);
    let mut events = poll_namespace(&mut before, ports);
    for namespace in netns::others() {
        // A pod may have gone since the list was made.
        events.extend(
            netns::within(&namespace, || poll_namespace(&mut before, ports)).unwrap_or_default(),
        );
    }
    events
}

fn port_errors(ports: &Ports) -> PortErrors {
    let of_each = ports.iter().flat_map(|((_, number), port)| {
        let labelled = move |name: &str| {
            Some((
                [port.device.clone(), number.to_string(), name.into()],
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
    pub(crate) fn start(publish: impl Fn(PortErrors) + Send + 'static) -> io::Result<Self> {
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

    #[test]
    fn bnxt_res_exceeded_retries_need_no_total() {
        let [before, now] = [1, 3].map(|count| Reading::from([("max_retry_exceeded", count)]));
        assert_eq!(errors(&before, &now), [("RETRY_EXC_ERR", "requester", 2)]);
    }
}
