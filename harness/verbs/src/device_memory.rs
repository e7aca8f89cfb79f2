//! Memory on the device itself.

use std::{ptr, rc::Rc};

use rdma_sys::*;

use crate::{
    Pd,
    call::{create, zeroed},
    error::Result,
    extended::extended,
    handle::{Handle, destructor, owned},
};

const BYTES: usize = 256;

struct Block {
    handle: Handle<ibv_dm, Rc<Pd>>,
}

impl crate::handle::Parent for Block {
    fn is_live(&self) -> bool {
        self.handle.raw().is_ok()
    }
}

/// A small region of the device's memory.
pub struct DeviceMemory {
    handle: Handle<ibv_mr, Block>,
}
owned!(DeviceMemory);

unsafe fn free(dm: *mut ibv_dm) -> i32 {
    // SAFETY: the caller passes valid memory.
    unsafe { extended!((*dm).context, free_dm(dm)) }.unwrap_or(libc::EOPNOTSUPP)
}

impl DeviceMemory {
    /// Allocates and registers it.
    pub fn new(pd: &Rc<Pd>) -> Result<Self> {
        let (context, parent) = (pd.context().handle.raw()?, pd.handle.raw()?);
        let mut attr = zeroed!(ibv_alloc_dm_attr);
        attr.length = BYTES;
        // SAFETY: both pointers are valid.
        let dm = create("alloc_dm", || unsafe {
            extended!(context, alloc_dm(context, &mut attr)).unwrap_or(ptr::null_mut())
        })?;
        let destructor = destructor!("free_dm", free);
        // SAFETY: the memory is new, and ours.
        let handle = unsafe { Handle::new(dm, destructor, pd.clone()) };
        let block = Block { handle };
        let access = ibv_access_flags::IBV_ACCESS_ZERO_BASED.0;
        // SAFETY: the PD and the memory are valid.
        let mr = create("reg_dm_mr", || unsafe {
            extended!(context, reg_dm_mr(parent, dm.as_ptr(), 0, BYTES, access))
                .unwrap_or(ptr::null_mut())
        })?;
        let destructor = destructor!("dereg_mr", ibv_dereg_mr);
        // SAFETY: the MR is new, and ours.
        let handle = unsafe { Handle::new(mr, destructor, block) };
        Ok(Self { handle })
    }
}
