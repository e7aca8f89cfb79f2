//! Protection domains, memory regions and memory windows.

use std::{ptr, rc::Rc};

use rdma_sys::*;

use crate::{
    Buffer, Context, Qp, Remote, Slice,
    call::{Result, create, status, zeroed},
    handle::{Handle, destructor, owned},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(pub(crate) u32);

impl Access {
    pub const LOCAL_WRITE: Self = Self(ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0);
    pub const REMOTE_WRITE: Self = Self(ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0);
    pub const REMOTE_READ: Self = Self(ibv_access_flags::IBV_ACCESS_REMOTE_READ.0);
    pub const REMOTE_ATOMIC: Self = Self(ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0);
    pub const MW_BIND: Self = Self(ibv_access_flags::IBV_ACCESS_MW_BIND.0);
    /// Reads and writes, from either side.
    pub const READ_WRITE: Self = Self::LOCAL_WRITE
        .and(Self::REMOTE_WRITE)
        .and(Self::REMOTE_READ);

    /// Any flags, whether or not they make sense together.
    pub const fn from_bits(flags: u32) -> Self {
        Self(flags)
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

pub struct Pd {
    pub(crate) handle: Handle<ibv_pd, Rc<Context>>,
}
owned!(Pd);

impl Pd {
    pub fn new(context: &Rc<Context>) -> Result<Self> {
        let parent = context.handle.raw()?;
        // SAFETY: the context is valid.
        let raw = create("alloc_pd", || unsafe { ibv_alloc_pd(parent) })?;
        let destructor = destructor!("dealloc_pd", ibv_dealloc_pd);
        // SAFETY: the PD is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, context.clone()) };
        Ok(Self { handle })
    }

    pub fn context(&self) -> &Rc<Context> {
        self.handle.parents()
    }

    /// Registers a dma-buf with descriptor -1, as libraries do to see whether it could work.
    pub fn probe_dmabuf(&self) -> Result<()> {
        let pd = self.handle.raw()?;
        // SAFETY: the PD is valid, and no memory is named.
        let mr = create("reg_dmabuf_mr", || unsafe {
            ibv_reg_dmabuf_mr(pd, 0, 0, 0, -1, 0)
        })?;
        // SAFETY: the MR is new, and ours.
        status("dereg_mr", || unsafe { ibv_dereg_mr(mr.as_ptr()) })
    }
}

pub struct Mr {
    handle: Handle<ibv_mr, (Rc<Pd>, Rc<Buffer>)>,
    local_key: u32,
    remote_key: u32,
}
owned!(Mr);

impl Mr {
    pub fn new(pd: &Rc<Pd>, buffer: &Rc<Buffer>, access: Access) -> Result<Self> {
        let parent = pd.handle.raw()?;
        // SAFETY: the PD is valid, and the buffer stays mapped for as long as the MR exists.
        let raw = create("reg_mr", || unsafe {
            ibv_reg_mr(
                parent,
                buffer.start().cast(),
                buffer.size(),
                access.0 as i32,
            )
        })?;
        let destructor = destructor!("dereg_mr", ibv_dereg_mr);
        // SAFETY: the MR is new, and ours.
        unsafe {
            Ok(Self {
                local_key: raw.as_ref().lkey,
                remote_key: raw.as_ref().rkey,
                handle: Handle::new(raw, destructor, (pd.clone(), buffer.clone())),
            })
        }
    }

    pub fn buffer(&self) -> &Buffer {
        &self.handle.parents().1
    }

    /// The device checks the bounds, and reports a bad slice in the completion.
    pub fn slice(&self, offset: usize, length: usize) -> Slice {
        Slice(ibv_sge {
            addr: self.remote(offset).address,
            length: length as u32,
            lkey: self.local_key,
        })
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote {
            address: self.buffer().start() as u64 + offset as u64,
            key: self.remote_key,
        }
    }
}

/// A type 1 window onto one region, which it keeps alive.
pub struct Mw {
    handle: Handle<ibv_mw, Rc<Mr>>,
}
owned!(Mw);

impl Mw {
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
        // SAFETY: all three objects are valid.
        status("bind_mw", || unsafe { ibv_bind_mw(qp, mw, &mut bind) })?;
        // SAFETY: the MW is valid, and the bind gave it a new key.
        let key = unsafe { (*mw).rkey };
        Ok(Remote { address, key })
    }
}
