//! Work requests.

use std::ptr;

use rdma_sys::*;

use crate::{
    Ah, Qp, Remote, Slice,
    call::{status, zeroed},
    error::Result,
    qp::QKEY,
};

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
        mut local: Slice,
        signalled: bool,
    ) -> Result<()> {
        let (qp, mut request) = (self.handle.raw()?, zeroed!(ibv_send_wr));
        request.wr_id = id;
        request.sg_list = &mut local.0;
        request.num_sge = 1;
        if signalled {
            request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        self.describe(operation, &mut request)?;
        // SAFETY: the request and its segment outlive the call. Nothing is sent inline, so only
        // the device follows the address, and it checks the key.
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
