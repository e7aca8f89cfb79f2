//! Work requests.

use std::{ptr, thread, time::Duration};

use rdma_sys::*;

use crate::{
    Ah, Mr, Qp, Remote, Slice,
    call::{status, zeroed},
    error::{Error, Result},
    qp::QKEY,
    tamper::{Field, alter_work},
};

/// Binding a window and segmentation are left out, since libraries follow their pointers.
const SEND_FIELDS: [Field<(ibv_send_wr, ibv_sge)>; 6] = [
    (
        "opcode",
        |(wr, _), to| wr.opcode = to,
        &[0, 1, 2, 3, 4, 5, 6, 7, 9, 14, 15, 0xff],
    ),
    (
        "send_flags",
        |(wr, _), to| wr.send_flags = to,
        &[0, 7, 10, 0xf0],
    ),
    ("num_sge", |(wr, _), to| wr.num_sge = to as i32, &[0]),
    (
        "length",
        |(_, sge), to| sge.length = to,
        &[0, 1 << 20, u32::MAX],
    ),
    ("lkey", |(_, sge), to| sge.lkey = to, &[0, u32::MAX]),
    ("rkey", |(wr, _), to| wr.wr.rdma.rkey = to, &[0, u32::MAX]),
];

/// Ends a pass whose request was altered, once the device has had time for it.
pub(crate) fn cancel(verb: &'static str) -> Error {
    thread::sleep(Duration::from_millis(5));
    Error::Verb {
        verb,
        errno: libc::ECANCELED,
    }
}

/// What a request on the send queue does.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Send,
    /// A datagram, to the QP with this number.
    SendTo(&'a Ah, u32),
    Write(Remote),
    Read(Remote),
    FetchAdd(Remote, u64),
    CompareSwap {
        at: Remote,
        old: u64,
        new: u64,
    },
}

impl Qp {
    /// Posts a request to receive one message.
    pub fn post_recv(&self, id: u64, mut into: Slice) -> Result<()> {
        let (qp, mut request) = (self.handle.raw()?, into.receive(id));
        // SAFETY: the request and its segment outlive the call, and the device checks the key.
        status("post_recv", || unsafe {
            ibv_post_recv(qp, &mut request, &mut ptr::null_mut())
        })
    }

    /// Posts one request to the send queue. Unless it is `signalled`, its success gives no
    /// completion.
    pub fn post_send(
        &self,
        id: u64,
        operation: Operation,
        local: Slice,
        signalled: bool,
    ) -> Result<()> {
        let (qp, mut request) = (self.handle.raw()?, zeroed!(ibv_send_wr));
        request.wr_id = id;
        request.num_sge = 1;
        if signalled {
            request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        self.describe(operation, &mut request)?;
        let kind = request.opcode << 1 | u32::from(self.is_datagram());
        let mut both = (request, local.0);
        let is_altered = alter_work("post_send", kind, &mut both, &SEND_FIELDS);
        let (request, segment) = &mut both;
        request.sg_list = segment;
        // SAFETY: the request and its segment outlive the call. Nothing is sent inline, so only
        // the device follows the address, and it checks the key.
        status("post_send", || unsafe {
            ibv_post_send(qp, request, &mut ptr::null_mut())
        })?;
        if is_altered {
            Err(cancel("post_send"))
        } else {
            Ok(())
        }
    }

    /// Posts a signalled send or write that carries the first `length` bytes of `memory` in the
    /// request itself. The queue pair must have been created with room for them.
    pub fn post_inline(&self, operation: Operation, memory: &Mr, length: usize) -> Result<()> {
        let (qp, mut request) = (self.handle.raw()?, zeroed!(ibv_send_wr));
        let mut segment = memory.slice(0, length.min(memory.buffer().size())).0;
        (request.sg_list, request.num_sge) = (&mut segment, 1);
        request.send_flags =
            (ibv_send_flags::IBV_SEND_SIGNALED | ibv_send_flags::IBV_SEND_INLINE).0;
        self.describe(operation, &mut request)?;
        // SAFETY: the request and its segment outlive the call, and the segment lies within the
        // buffer, from which the library copies.
        status("post_send", || unsafe {
            ibv_post_send(qp, &mut request, &mut ptr::null_mut())
        })
    }

    fn describe(&self, operation: Operation, request: &mut ibv_send_wr) -> Result<()> {
        use ibv_wr_opcode::*;
        // A provider would read the fields of one kind of request as the pointer of the other.
        assert_eq!(
            self.is_datagram(),
            matches!(operation, Operation::SendTo(..)),
            "datagram QPs take SendTo, and nothing else does"
        );
        let rdma = |at: Remote| rdma_t {
            remote_addr: at.address,
            rkey: at.key,
        };
        let atomic = |at: Remote, compare_add, swap| atomic_t {
            remote_addr: at.address,
            compare_add,
            swap,
            rkey: at.key,
        };
        let target = &mut request.wr;
        match operation {
            Operation::Send => request.opcode = IBV_WR_SEND,
            Operation::SendTo(ah, remote_qpn) => {
                request.opcode = IBV_WR_SEND;
                target.ud = ud_t {
                    ah: ah.handle.raw()?,
                    remote_qpn,
                    remote_qkey: QKEY,
                };
            }
            Operation::Write(at) => (request.opcode, target.rdma) = (IBV_WR_RDMA_WRITE, rdma(at)),
            Operation::Read(at) => (request.opcode, target.rdma) = (IBV_WR_RDMA_READ, rdma(at)),
            Operation::FetchAdd(at, add) => {
                request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
                target.atomic = atomic(at, add, 0);
            }
            Operation::CompareSwap { at, old, new } => {
                request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
                target.atomic = atomic(at, old, new);
            }
        }
        Ok(())
    }
}
