//! Datagrams and Ethernet frames. One that nobody takes is lost without an error.

use std::net::Ipv6Addr;

use rdmalab_protocol::Result;

use super::request::{SEND, SEND_WITH_IMMEDIATE, SendRequest, take};
use crate::mlx5::{
    device::Device,
    events::{Completion, Syndrome},
    field::{Field, set_all},
    keys::OCTWORD,
    objects::Kind,
    port::{DEFAULT_PKEY, Gid, LID, OWN_GID, gid},
    queues::Service,
    receive::Message,
    subnet,
};

const MANAGEMENT_QP: u64 = 1;
const MULTICAST_QP: u64 = 0xff_ffff;
/// In a request's Q_Key: use the QP's own.
const OWN_QKEY: u64 = 1 << 31;
/// In an address vector: it has a routing header.
const GLOBAL: u64 = 1 << 30;
const HEADER_BYTES: usize = 40;
const MOST_BYTES: usize = 4096;
const UDP: u64 = 17;
const IB_TRANSPORT: u64 = 0x1b;

// In the high byte of a completion's `flags_rqpn`.
const HAS_HEADER: u64 = 0x10;
const ROCE_V2_IPV6: u64 = 1;
const ROCE_V2_IPV4: u64 = 2;

impl Device<'_> {
    pub(super) fn send_datagram(&mut self, request: &SendRequest) -> Result<u64, Syndrome> {
        let (ifc, mut rest) = (self.ifc, &request.segments[..]);
        let kind = match request.opcode {
            SEND => Completion::Received,
            SEND_WITH_IMMEDIATE => Completion::ReceivedWithImmediate,
            _ => return Err(Syndrome::LocalOperation),
        };
        let (av, sender) = (take(&mut rest, ifc.av.all)?, &self.queues[&request.queue]);
        let payload = self.gather(request.queue, rest)?;
        let sent = payload.len();
        if sent > MOST_BYTES {
            return Err(Syndrome::LocalLength);
        }
        let (number, destination) = (ifc.av.dqp_dct.get(av) & MULTICAST_QP, gid(ifc.av.rgid, av));
        let qkey = Some(ifc.av.qkey.get(av)).filter(|qkey| qkey & OWN_QKEY == 0);
        let qkey = qkey.unwrap_or(ifc.qpc.q_key.get(&sender.context));
        // On InfiniBand the driver sends management datagrams through a UD QP for each P_Key.
        let source =
            if sender.service == Service::Management || ifc.qpc.deth_sqpn.is_set(&sender.context) {
                MANAGEMENT_QP
            } else {
                request.queue.1
            };
        let is_reached = self.port.is_reached_at(ifc.av.rlid.get(av), destination);
        let addressed = self.queues.iter().filter(|&(&(kind, own), queue)| {
            let is_keyed = kind == Kind::Qp
                && queue.service == Service::Datagram
                && ifc.qpc.q_key.get(&queue.context) == qkey;
            match number {
                MANAGEMENT_QP => is_reached && queue.service == Service::Management,
                MULTICAST_QP => {
                    self.port.is_up && is_keyed && self.members.contains(&(destination, own))
                }
                _ => is_reached && is_keyed && own == number,
            }
        });
        let receivers = Vec::from_iter(addressed.filter_map(|(&id, _)| self.receiver(id)));

        let is_for_subnet = number == MANAGEMENT_QP && !self.port.is_ethernet;
        let payload = is_for_subnet
            .then(|| subnet::answer(&payload))
            .flatten()
            .unwrap_or(payload);
        let (header, flags) = self.routing_header(av, payload.len());
        let fields = &[
            (ifc.cqe64.slid, if self.port.is_ethernet { 0 } else { LID }),
            (ifc.cqe64.flags_rqpn, flags << 24 | source),
            // Without immediate data, the P_Key is in its place.
            (
                ifc.cqe64.immediate,
                if kind == Completion::Received {
                    DEFAULT_PKEY
                } else {
                    request.immediate
                },
            ),
        ];
        let data = &[&header[..], &payload].concat();
        for receiver in receivers {
            let _ = self.deliver(
                receiver,
                &Message {
                    kind,
                    data,
                    is_solicited: request.is_solicited(),
                    fields,
                },
            );
        }
        Ok(sent as u64)
    }

    /// What comes before a datagram in its receiver's buffer, and the flags that describe it.
    fn routing_header(&self, av: &[u8], payload_bytes: usize) -> ([u8; HEADER_BYTES], u64) {
        let (layout, at, mut header) = (&self.ifc.av, Field::bytes_at, [0; HEADER_BYTES]);
        let (route, destination) = (layout.grh_gid_fl.get(av), gid(layout.rgid, av));
        let (class, hops) = (layout.tclass.get(av), layout.hop_limit.get(av));
        let (source, is_v2): (Gid, bool) = match self.port.is_ethernet {
            true => self
                .port
                .addresses
                .get(&(route >> 20 & 0xff))
                .copied()
                .unwrap_or_default(),
            false if route & GLOBAL != 0 => (OWN_GID, false),
            false => return (header, 0),
        };
        // The transport headers and the checksum, and for RoCE v2 UDP's header too.
        let length = payload_bytes as u64 + if is_v2 { 32 } else { 24 };
        if is_v2 && Ipv6Addr::from(destination).to_ipv4_mapped().is_some() {
            let ip = &mut header[20..];
            set_all(
                ip,
                &[
                    (at(0, 1), 0x45),
                    (at(1, 1), class),
                    (at(2, 2), length + 20),
                    (at(8, 1), hops),
                    (at(9, 1), UDP),
                ],
            );
            at(12, 4).fill(ip, &source[12..]);
            at(16, 4).fill(ip, &destination[12..]);
            let sum: u64 = (0..10).map(|word| at(2 * word, 2).get(ip)).sum();
            at(10, 2).set(ip, !((sum - 1) % 0xffff + 1));
            return (header, HAS_HEADER | ROCE_V2_IPV4);
        }
        let (next, flags) = if is_v2 {
            (UDP, ROCE_V2_IPV6)
        } else {
            (IB_TRANSPORT, 0)
        };
        let first_word = 6 << 28 | class << 20 | route & 0xf_ffff;
        set_all(
            &mut header,
            &[
                (at(0, 4), first_word),
                (at(4, 2), length),
                (at(6, 1), next),
                (at(7, 1), hops),
            ],
        );
        at(8, 16).fill(&mut header, &source);
        at(24, 16).fill(&mut header, &destination);
        (header, HAS_HEADER | flags)
    }

    pub(super) fn send_frame(&mut self, request: &SendRequest) -> Result<u64, Syndrome> {
        // The driver's own interface is the only sender unless an application also receives.
        if self.steering.tirs.is_empty() {
            return Ok(0);
        }
        let (layout, segments) = (&self.ifc.wqe_eth_seg, &request.segments);
        // A VLAN tag to insert has this field's high bit, and no header comes with it.
        let inline =
            Some(layout.header_bytes.get(segments) as usize).filter(|bytes| bytes >> 15 == 0);
        let header = layout.header.offset()..layout.header.offset() + inline.unwrap_or(0);
        let list = segments
            .get(header.end.next_multiple_of(OCTWORD)..)
            .ok_or(Syndrome::LocalOperation)?;
        let data = &[&segments[header], &self.gather(request.queue, list)?].concat();
        let rq = self
            .steering
            .destination(self.ifc, data)
            .filter(|_| self.port.is_up);
        if let Some(receiver) = rq.and_then(|number| self.receiver((Kind::Rq, number))) {
            let _ = self.deliver(
                receiver,
                &Message {
                    kind: Completion::Received,
                    data,
                    is_solicited: false,
                    fields: &[],
                },
            );
        }
        Ok(data.len() as u64)
    }
}
