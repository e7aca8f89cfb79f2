//! Work queues, which are receive queues without a QP.

use std::{ptr, rc::Rc};

use rdma_sys::*;

use crate::{
    Cq, Object, Pd,
    call::{create, status, zeroed},
    error::Result,
    extended::extended,
    handle::{Handle, destructor, owned},
    object::extended_destructor,
    refusal,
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

    /// Makes a table that has only this queue, and a QP that hashes frames over the table. Destroys both again.
    /// If it `asks_too_much`, it also sends requests that the driver may refuse, and does not record them.
    pub fn spread_frames(&self, asks_too_much: bool) -> Result<()> {
        let (pd, mut wq) = (&self.handle.parents().0, self.handle.raw()?);
        let context = pd.context().handle.raw()?;
        let mut attr = ibv_rwq_ind_table_init_attr {
            log_ind_tbl_size: 0,
            ind_tbl: &mut wq,
            comp_mask: 0,
        };
        let destroyer = extended_destructor!(
            "destroy_rwq_ind_table",
            destroy_rwq_ind_table,
            ibv_rwq_ind_table
        );
        // SAFETY: the queue is valid, and outlives the table.
        let table = unsafe {
            Object::new(
                "create_rwq_ind_table",
                || extended!(context, create_rwq_ind_table(context, &mut attr)),
                destroyer,
            )
        }?;

        use ibv_qp_init_attr_mask as Mask;
        let (mut init, mut key) = (zeroed!(ibv_qp_init_attr_ex), [0; 40]);
        init.comp_mask = (Mask::IBV_QP_INIT_ATTR_PD
            | Mask::IBV_QP_INIT_ATTR_IND_TABLE
            | Mask::IBV_QP_INIT_ATTR_RX_HASH)
            .0;
        (init.qp_type, init.pd, init.rwq_ind_tbl) = (
            ibv_qp_type::IBV_QPT_RAW_PACKET,
            pd.handle.raw()?,
            table.handle.raw()?,
        );
        // Toeplitz's hash, of both IPv4 addresses and both UDP ports.
        init.rx_hash_conf = ibv_rx_hash_conf {
            rx_hash_function: 1,
            rx_hash_key_len: 40,
            rx_hash_key: key.as_mut_ptr(),
            rx_hash_fields_mask: 0xc3,
        };
        let destroyer = destructor!("destroy_qp", ibv_destroy_qp);
        // SAFETY: the PD and the table are valid, and outlive the QP. The key has the stated length.
        let qp = unsafe {
            Object::new(
                "create_qp",
                || extended!(context, create_qp_ex(context, &mut init)),
                destroyer,
            )
        }?;
        if asks_too_much {
            refusal::query_and_reset(&qp)?;
            // The RDMA core takes a larger table than a ConnectX does.
            let mut queues = [wq; 1 << 12];
            (attr.log_ind_tbl_size, attr.ind_tbl) = (12, queues.as_mut_ptr());
            // SAFETY: the queue is valid, and a table that is made is destroyed at once.
            unsafe {
                let made = extended!(context, create_rwq_ind_table(context, &mut attr));
                made.filter(|table| !table.is_null())
                    .map(|table| extended!(context, destroy_rwq_ind_table(table)));
            }
        }
        Ok(())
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
