//! Turns what an event probe saw into a record.

use std::net::Ipv6Addr;

use rdmalab_bpf::trace::records::{self, event};
use rdmatrace_model::{cause::Cause, completion as names, errno::Errno, record::Event};

use crate::{evidence::evidence, incident::text};

/// By `enum rdma_driver_id`.
const RXE: u32 = 14;
const SIW: u32 = 18;
/// The reason with which InfiniBand's connection manager rejects a port that nobody listens on.
const INVALID_SERVICE_ID: i32 = 8;

/// Gives the event a cause of the catalogue.
pub(crate) fn explain(event: &mut Event, found: Option<Cause>) {
    event.cause = found.map_or("unknown", |cause| cause.name).into();
    event.remedy = found.map(|cause| cause.remedy.into());
}

/// Most statuses have several causes, and a host cannot tell which it was.
fn cause_of(name: &str, raw: &event) -> Option<Cause> {
    Some(match name {
        _ if raw.kind == records::EVENT_REMOVAL => Cause::DeviceRemoved,
        "CM_DEVICE_REMOVAL" => Cause::DeviceRemoved,
        "DEVICE_FATAL" => Cause::DeviceFault,
        "PORT_ERR" => Cause::LinkLost,
        "RNR_RETRY_EXC_ERR" => Cause::ReceiverNotReady,
        // A NIC raises it too if it cannot write to the queue.
        "CQ_ERR" if matches!(raw.driver_id, RXE | SIW) => Cause::CqOverrun,
        "LOC_PROT_ERR" if raw.driver_id == RXE && raw.is_responder == 0 => Cause::BadLocalKey,
        "LOC_LEN_ERR" if raw.is_responder != 0 => Cause::ShortReceive,
        "CM_REJECTED" if raw.status == INVALID_SERVICE_ID => Cause::NoListener,
        "CM_ADDR_ERROR" if raw.status == -libc::ETIMEDOUT => Cause::SilentNeighbour,
        _ => return None,
    })
}

/// Absent for a number that names no failure.
pub(crate) fn describe(raw: &event) -> Option<Event> {
    let notice = names::notice(raw.code).filter(|_| raw.kind == records::EVENT_ASYNC);
    let name = match raw.kind {
        records::EVENT_COMPLETION => names::status(raw.code.into()),
        records::EVENT_CM => names::cm_event_numbered(raw.code),
        _ => names::event(raw.code.into()).or(notice),
    }?;
    let (is_completion, known) = (raw.kind == records::EVENT_COMPLETION, |number| {
        (number != 0).then_some(number)
    });
    let mut event = Event {
        wc_status: is_completion.then(|| name.into()),
        event: (!is_completion).then(|| name.into()),
        benign: notice.is_some(),
        count: 1,
        first_ns: raw.time_ns,
        last_ns: raw.time_ns,
        device: (raw.device[0] != 0).then(|| text(&raw.device).into()),
        port: known(raw.port),
        qp_num: known(raw.qp_num),
        peer: Some(Ipv6Addr::from(raw.peer).to_canonical()).filter(|peer| !peer.is_unspecified()),
        peer_qp_num: known(raw.peer_qp_num),
        pid: known(raw.pid),
        comm: known(raw.pid).map(|_| text(&raw.comm).into()),
        ..Event::default()
    };
    if is_completion {
        event.evidence =
            evidence! { side: if raw.is_responder == 0 { "requester" } else { "responder" } };
        event
            .evidence
            .extend(known(raw.flushed).map(|count| ("flushed".into(), count.into())));
    } else if raw.status != 0 {
        event.evidence = match Errno::from_return(raw.status.into()) {
            Some(errno) => evidence! { errno: errno.to_string() },
            None => evidence! { reason: raw.status },
        };
    }
    if raw.pid == 0 && raw.comm[0] != 0 {
        event
            .evidence
            .insert("kernel_client".into(), text(&raw.comm).into());
        // A kernel's listener is told of each device that goes, and has lost no connection.
        event.benign |= name == "CM_DEVICE_REMOVAL" && event.peer.is_none();
    }
    explain(&mut event, cause_of(name, raw));
    Some(event)
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    #[test]
    fn a_removal_is_a_failure_only_of_a_kernel_client_that_had_a_peer() {
        for (peer, is_benign) in [("::ffff:0.0.0.0", true), ("::ffff:192.0.2.7", false)] {
            let mut raw = event {
                kind: records::EVENT_CM,
                code: 11,
                ..Zeroable::zeroed()
            };
            (raw.comm[0], raw.peer) = (b'n', peer.parse::<Ipv6Addr>().unwrap().octets());
            assert_eq!(describe(&raw).unwrap().benign, is_benign);
        }
    }

    #[test]
    fn a_cause_is_given_only_where_no_other_fits() {
        for (kind, code, status, driver_id, expected) in [
            (
                records::EVENT_COMPLETION,
                12,
                0,
                RXE,
                "RETRY_EXC_ERR unknown",
            ),
            (records::EVENT_ASYNC, 0, 0, RXE, "CQ_ERR cq_overrun"),
            (records::EVENT_ASYNC, 0, 0, 1, "CQ_ERR unknown"),
            (records::EVENT_CM, 8, 8, 1, "CM_REJECTED no_listener"),
            (records::EVENT_CM, 8, 28, 1, "CM_REJECTED unknown"),
            (records::EVENT_ASYNC, 8, 0, 1, "DEVICE_FATAL device_fault"),
            (
                records::EVENT_REMOVAL,
                8,
                0,
                1,
                "DEVICE_FATAL device_removed",
            ),
        ] {
            let found = describe(&event {
                kind,
                code,
                status,
                driver_id,
                ..Zeroable::zeroed()
            })
            .unwrap();
            assert_eq!(format!("{} {}", found.name(), found.cause), expected);
        }
    }
}
