//! Work queues, which are receive queues without a QP.

use std::{ptr, rc::Rc};

use rdma_sys::*;

use crate::{
    Cq, Pd,
    call::{create, status, zeroed},
    error::Result,
    extended::extended,
    handle::{Handle, destructor, owned},
};

/// A receive work queue.
pub struct Wq {
    handle: Handle<ibv_wq, (Rc<Pd>, Rc<Cq>)>,
}
owned!(Wq);

unsafe fn destroy(wq: *mut ibv_wq) -> i32 {
    // SAFETY: the caller passes a valid queue.
    unsafe { extended!((*wq).context, destroy_wq(wq)) }.unwrap_or(libc::EOPNOTSUPP)
}

impl Wq {
    /// Creates a queue in the reset state.
    pub fn new(pd: &Rc<Pd>, cq: &Rc<Cq>) -> Result<Self> {
        let (context, mut init) = (pd.context().handle.raw()?, zeroed!(ibv_wq_init_attr));
        (init.pd, init.cq, init.max_wr, init.max_sge) = (pd.handle.raw()?, cq.handle.raw()?, 16, 1);
        // SAFETY: the context, the PD and the CQ are valid.
        let raw = create("create_wq", || unsafe {
            extended!(context, create_wq(context, &mut init)).unwrap_or(ptr::null_mut())
        })?;
        let destructor = destructor!("destroy_wq", destroy);
        // SAFETY: the WQ is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, (pd.clone(), cq.clone())) };
        Ok(Self { handle })
    }

    /// Makes the queue ready to receive.
    pub fn make_ready(&self) -> Result<()> {
        let (wq, mut attr) = (self.handle.raw()?, zeroed!(ibv_wq_attr));
        attr.attr_mask = ibv_wq_attr_mask::IBV_WQ_ATTR_STATE.0;
        attr.wq_state = ibv_wq_state::IBV_WQS_RDY;
        // SAFETY: both pointers are valid.
        status("modify_wq", || unsafe {
            extended!((*wq).context, modify_wq(wq, &mut attr)).unwrap_or(libc::EOPNOTSUPP)
        })
    }
}
