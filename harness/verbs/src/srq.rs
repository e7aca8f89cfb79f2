//! Shared receive queues.

use std::{ptr, rc::Rc};

use rdma_sys::*;

use crate::{
    Pd, Slice,
    call::{create, status, zeroed},
    error::Result,
    handle::{Handle, destructor, owned},
};

/// A receive queue that several queue pairs share.
pub struct Srq {
    pub(crate) handle: Handle<ibv_srq, Rc<Pd>>,
}
owned!(Srq);

impl Srq {
    /// Creates a queue with room for `requests` receives.
    pub fn new(pd: &Rc<Pd>, requests: u32) -> Result<Self> {
        let (parent, mut init) = (pd.handle.raw()?, zeroed!(ibv_srq_init_attr));
        init.attr.max_wr = requests;
        init.attr.max_sge = 1;
        // SAFETY: both pointers are valid.
        let raw = create("create_srq", || unsafe {
            ibv_create_srq(parent, &mut init)
        })?;
        let destructor = destructor!("destroy_srq", ibv_destroy_srq);
        // SAFETY: the SRQ is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, pd.clone()) };
        Ok(Self { handle })
    }

    /// Returns how many requests the queue has room for.
    pub fn query(&self) -> Result<u32> {
        let (srq, mut attr) = (self.handle.raw()?, zeroed!(ibv_srq_attr));
        // SAFETY: both pointers are valid.
        status("query_srq", || unsafe { ibv_query_srq(srq, &mut attr) })?;
        Ok(attr.max_wr)
    }

    /// Asks for an event when fewer than `requests` are left.
    pub fn set_low_mark(&self, requests: u32) -> Result<()> {
        self.modify(requests, ibv_srq_attr_mask::IBV_SRQ_LIMIT)
    }

    /// Changes how many requests the queue has room for.
    pub fn resize(&self, requests: u32) -> Result<()> {
        self.modify(requests, ibv_srq_attr_mask::IBV_SRQ_MAX_WR)
    }

    fn modify(&self, requests: u32, which: ibv_srq_attr_mask) -> Result<()> {
        let srq = self.handle.raw()?;
        let mut attr = ibv_srq_attr {
            max_wr: requests,
            max_sge: 1,
            srq_limit: requests,
        };
        // SAFETY: both pointers are valid.
        status("modify_srq", || unsafe {
            ibv_modify_srq(srq, &mut attr, which.0 as i32)
        })
    }

    /// Posts a request to receive one message.
    pub fn post_recv(&self, id: u64, mut into: Slice) -> Result<()> {
        let (srq, mut request) = (self.handle.raw()?, into.receive(id));
        // SAFETY: the request and its segment outlive the call, and the device checks the key.
        status("post_srq_recv", || unsafe {
            ibv_post_srq_recv(srq, &mut request, &mut ptr::null_mut())
        })
    }
}
