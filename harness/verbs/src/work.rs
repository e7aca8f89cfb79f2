//! Work requests.

use std::ptr;

use rdma_sys::*;

use crate::{
    Ah, Qp,
    call::{Result, status, zeroed},
    qp::QKEY,
};

/// A part of a local region. The device refuses it once the region is gone.
#[derive(Clone, Copy)]
pub struct Slice(pub(crate) ibv_sge);

impl Slice {
    pub(crate) fn receive(&mut self, id: u64) -> ibv_recv_wr {
        ibv_recv_wr {
            wr_id: id,
            next: ptr::null_mut(),
            sg_list: &mut self.0,
            num_sge: 1,
        }
    }
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

impl Remote {
    pub const BYTES: usize = 16;

    /// For sending to the peer.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.address) << 32 | u128::from(self.key)).to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self {
            address: (both >> 32) as u64,
            key: both as u32,
        }
    }
}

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
    pub fn post_recv(&self, id: u64, mut into: Slice) -> Result<()> {
        let (qp, mut request) = (self.handle.raw()?, into.receive(id));
        // SAFETY: the request and its segment outlive the call, and the device checks the key.
        status("post_recv", || unsafe {
            ibv_post_recv(qp, &mut request, &mut ptr::null_mut())
        })
    }

    /// A request that is not `signalled` completes silently.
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
