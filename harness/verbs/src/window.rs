//! Memory windows.

use std::{ptr, rc::Rc};

use rdma_sys::*;

use crate::{
    Access, Mr, Qp, Remote,
    call::{create, status, zeroed},
    error::Result,
    handle::{Handle, destructor, owned},
    tamper::{Field, alter_work},
    work::cancel,
};

const BIND_FIELDS: [Field<ibv_mw_bind_info>; 3] = [
    (
        "mw_access_flags",
        |info, to| info.mw_access_flags = to,
        &[0, 1, 4, 8, 16, 32, 64, 128, 1 << 20, 1 << 31],
    ),
    ("addr", |info, to| info.addr = to.into(), &[0, u32::MAX]),
    ("length", |info, to| info.length = to.into(), &[0, u32::MAX]),
];

/// A type 1 window onto one region, which it keeps alive.
pub struct Mw {
    handle: Handle<ibv_mw, Rc<Mr>>,
}
owned!(Mw);

impl Mw {
    /// Allocates an unbound window in the region's protection domain.
    pub fn new(mr: &Rc<Mr>) -> Result<Self> {
        let pd = mr.handle.parents().0.handle.raw()?;
        // SAFETY: the PD is valid.
        let raw = create("alloc_mw", || unsafe {
            ibv_alloc_mw(pd, ibv_mw_type::IBV_MW_TYPE_1).unwrap_or(ptr::null_mut())
        })?;
        let destructor = destructor!("dealloc_mw", ibv_dealloc_mw);
        // SAFETY: the MW is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, mr.clone()) };
        Ok(Self { handle })
    }

    /// Opens the whole region to remote writes, once the signalled request completes.
    pub fn bind(&self, qp: &Qp) -> Result<Remote> {
        let (mw, qp, mr) = (self.handle.raw()?, qp.handle.raw()?, self.handle.parents());
        let address = mr.remote(0).address;
        let mut bind = zeroed!(ibv_mw_bind);
        bind.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        bind.bind_info = ibv_mw_bind_info {
            mr: mr.handle.raw()?,
            addr: address,
            length: mr.buffer().size() as u64,
            mw_access_flags: Access::REMOTE_WRITE.0,
        };
        let is_altered = alter_work("bind_mw", 0, &mut bind.bind_info, &BIND_FIELDS);
        // SAFETY: all three objects are valid.
        status("bind_mw", || unsafe { ibv_bind_mw(qp, mw, &mut bind) })?;
        if is_altered {
            return Err(cancel("bind_mw"));
        }
        // SAFETY: the MW is valid, and the bind gave it a new key.
        let key = unsafe { (*mw).rkey };
        Ok(Remote { address, key })
    }
}
