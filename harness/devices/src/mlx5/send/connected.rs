//! Sends, RDMA and atomics between two connected QPs.

use rdmalab_protocol::Result;

use super::request::{
    COMPARE_AND_SWAP, FETCH_AND_ADD, Halt, READ, SEND, SEND_AND_INVALIDATE, SEND_WITH_IMMEDIATE,
    SendRequest, WRITE, WRITE_WITH_IMMEDIATE, *,
};
use crate::mlx5::{
    capabilities::LOG_MESSAGE_BYTES,
    device::Device,
    events::{Completion, DeviceEvent, Syndrome},
    field::Field,
    keys::{Access, Extents, OCTWORD, Range, User},
    objects::{Id, Kind},
    port::gid,
    queues::{Service, State},
    receive::{Message, Receiver},
};

/// As an RNR retry count.
const FOR_EVER: u64 = 7;

impl Device<'_> {
    /// Gives the number of bytes that moved.
    pub(super) fn send_connected(&mut self, request: &SendRequest) -> Result<u64, Halt> {
        let outcome = self.transfer(request);
        match self.queues[&request.queue].service {
            // Nothing tells such a sender what became of its message.
            Service::Unreliable
                if outcome.as_ref().is_err_and(|halt| {
                    halt.syndrome as u8 >= Syndrome::RemoteInvalidRequest as u8
                }) =>
            {
                Ok(0)
            }
            _ => outcome,
        }
    }

    fn transfer(&mut self, request: &SendRequest) -> Result<u64, Halt> {
        let (ifc, id, mut rest) = (self.ifc, request.queue, &request.segments[..]);
        let is_xrc = self.queues[&id].service == Service::Xrc;
        let xrc = is_xrc
            .then(|| take(&mut rest, ifc.wqe_xrc_seg.all))
            .transpose()?;
        let peer = self.peer(
            request,
            xrc.map(|segment| ifc.wqe_xrc_seg.xrc_srqn.get(segment)),
        )?;
        let remote = |rest: &mut &[u8]| {
            let (layout, segment) = (&ifc.wqe_raddr_seg, take(rest, ifc.wqe_raddr_seg.all)?);
            let (key, address) = (layout.rkey.get(segment), layout.raddr.get(segment));
            Ok::<_, Syndrome>(move |bytes| Range {
                key,
                address,
                bytes,
            })
        };
        let mut data = Vec::new();
        let arrival = match request.opcode {
            SEND | SEND_WITH_IMMEDIATE | SEND_AND_INVALIDATE => {
                data = self.gather(id, rest)?;
                Some(match request.opcode {
                    SEND => Completion::Received,
                    SEND_WITH_IMMEDIATE => Completion::ReceivedWithImmediate,
                    _ => self
                        .invalidate(peer, request.immediate)
                        .map(|()| Completion::ReceivedWithInvalidate)?,
                })
            }
            WRITE | WRITE_WITH_IMMEDIATE => {
                let range = remote(&mut rest)?;
                data = self.gather(id, rest)?;
                self.reach(peer, range(data.len() as u64), Access::RemoteWrite)?
                    .write(self.bus, &data);
                (request.opcode == WRITE_WITH_IMMEDIATE).then_some(Completion::WriteWithImmediate)
            }
            READ => {
                let range = remote(&mut rest)?;
                let bytes = rest
                    .chunks(OCTWORD)
                    .map(|segment| Range::of(ifc, segment).bytes)
                    .sum();
                if bytes > 1 << LOG_MESSAGE_BYTES || data.try_reserve(bytes as usize).is_err() {
                    return Err(Syndrome::LocalLength.into());
                }
                self.reach(peer, range(bytes), Access::RemoteRead)?
                    .read(self.bus, &mut data);
                self.scatter(id, rest, &data).map(|()| None)?
            }
            COMPARE_AND_SWAP | FETCH_AND_ADD => {
                let range = remote(&mut rest)?(8);
                let operands = take(&mut rest, ifc.wqe_atomic_seg.all)?;
                if !range.address.is_multiple_of(8) {
                    return Err(self.refuse(peer.queue, DeviceEvent::InvalidRequest).into());
                }
                let word = self.reach(peer, range, Access::Atomic)?;
                word.read(self.bus, &mut data);
                let old = u64::from_ne_bytes(data.first_chunk().copied().unwrap_or_default());
                let operand = ifc.wqe_atomic_seg.swap_add.get(operands);
                let new = match request.opcode {
                    FETCH_AND_ADD => old.wrapping_add(operand),
                    _ if old == ifc.wqe_atomic_seg.compare.get(operands) => operand,
                    _ => old,
                };
                word.write(self.bus, &new.to_ne_bytes());
                self.scatter(id, rest, &data).map(|()| None)?
            }
            _ => return Err(Syndrome::LocalOperation.into()),
        };
        if let Some(kind) = arrival {
            let fields = &[(ifc.cqe64.immediate, request.immediate)];
            let message = Message {
                kind,
                data: &data,
                is_solicited: request.is_solicited(),
                fields,
            };
            self.deliver(peer, &message).map_err(|seen| match seen {
                Syndrome::LocalLength => Syndrome::RemoteInvalidRequest,
                _ => Syndrome::RemoteOperation,
            })?;
        }
        Ok(data.len() as u64)
    }

    /// The other end, once it is ready for the request.
    fn peer(&mut self, request: &SendRequest, xrc_srq: Option<u64>) -> Result<Receiver, Halt> {
        let (qpc, own) = (&self.ifc.qpc, &self.queues[&request.queue]);
        let get = |field: Field| field.get(&own.context);
        let is_reached = self
            .port
            .is_reached_at(get(qpc.rlid), gid(qpc.rgid, &own.context));
        let answers = |peer: &Receiver| {
            let other = &self.queues[&peer.queue];
            is_reached
                && other.service == own.service
                && qpc.remote_qpn.get(&other.context) == request.queue.1
        };
        let Some(mut peer) = self
            .receiver((Kind::Qp, get(qpc.remote_qpn)))
            .filter(answers)
        else {
            let patience_ns = match get(qpc.ack_timeout) {
                0 => u64::MAX,
                exponent => (4096 << exponent) * (get(qpc.retry_count) + 1),
            };
            return Err(Halt {
                syndrome: Syndrome::RetriesExceeded,
                patience_ns,
            });
        };
        peer.buffers = xrc_srq.map_or(peer.buffers, |number| (Kind::XrcSrq, number));
        if !self.queues.contains_key(&peer.buffers) {
            return Err(Syndrome::RemoteInvalidRequest.into());
        }
        let uses_receive = matches!(
            request.opcode,
            SEND | SEND_WITH_IMMEDIATE | SEND_AND_INVALIDATE | WRITE_WITH_IMMEDIATE
        );
        if uses_receive && !self.has_receive(peer.buffers) {
            // The timer doubles with every second step from 10 µs, and step 0 is the longest.
            let step = (qpc.min_rnr_nak.get(&self.queues[&peer.queue].context) + 31) % 32 + 1;
            let patience_ns = match get(qpc.rnr_retry) {
                FOR_EVER => u64::MAX,
                retries => retries * (10_000 << (step / 2)),
            };
            return Err(Halt {
                syndrome: Syndrome::RnrRetriesExceeded,
                patience_ns,
            });
        }
        if let Some(other) = self.queues.get_mut(&peer.queue)
            && !std::mem::replace(&mut other.has_received, true)
            && other.state == State::ReadyToReceive
        {
            self.raise_for(peer.queue, DeviceEvent::Established);
        }
        Ok(peer)
    }

    /// The peer's memory, if both its QP and the key allow the access.
    fn reach(&mut self, peer: Receiver, range: Range, access: Access) -> Result<Extents, Syndrome> {
        let (qpc, qp) = (&self.ifc.qpc, &self.queues[&peer.queue]);
        let enabled = match access {
            Access::RemoteRead => qpc.rre,
            Access::Atomic => qpc.rae,
            _ => qpc.rwe,
        };
        let pd = if peer.buffers.0 == Kind::XrcSrq {
            self.queues[&peer.buffers].pd
        } else {
            qp.pd
        };
        let extents = self.keys.translate(
            self.ifc,
            range,
            User {
                pd,
                qp: peer.queue.1,
                access,
            },
        );
        extents
            .filter(|_| enabled.is_set(&qp.context))
            .ok_or_else(|| self.refuse(peer.queue, DeviceEvent::AccessError))
    }

    fn invalidate(&mut self, peer: Receiver, key: u64) -> Result<(), Syndrome> {
        let (mkc, pd) = (&self.ifc.mkc, self.queues[&peer.queue].pd);
        match self.keys.0.get_mut(&(key >> 8)) {
            Some(key) if mkc.en_rinval.is_set(&key.context) && mkc.pd.get(&key.context) == pd => {
                mkc.free.set(&mut key.context, 1);
                Ok(())
            }
            _ => Err(self.refuse(peer.queue, DeviceEvent::AccessError)),
        }
    }

    /// A reliable responder that refuses a request fails too. Gives what the requester sees.
    fn refuse(&mut self, responder: Id, event: DeviceEvent) -> Syndrome {
        if self.queues[&responder].service != Service::Unreliable {
            self.raise_for(responder, event);
            self.fail(responder);
        }
        match event {
            DeviceEvent::AccessError => Syndrome::RemoteAccess,
            _ => Syndrome::RemoteInvalidRequest,
        }
    }
}
