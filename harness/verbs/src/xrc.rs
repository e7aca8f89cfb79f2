//! The extended reliable connection: its domain, its SRQ and its two kinds of QP.

use rdma_sys::*;

use crate::{
    Cq, Object, Pd, Transition, Transport,
    call::{status, zeroed},
    error::Result,
    extended::extended,
    handle::destructor,
    object::extended_destructor,
};

/// Makes one object of each kind, uses it, and destroys it.
pub fn exercise(pd: &Pd, cq: &Cq, init: Transition) -> Result<()> {
    let (context, pd, cq) = (
        pd.context().handle.raw()?,
        pd.handle.raw()?,
        cq.handle.raw()?,
    );
    // The mask says that the descriptor and the flags are given.
    let mut attr = ibv_xrcd_init_attr {
        comp_mask: 3,
        fd: -1,
        oflags: libc::O_CREAT,
    };
    let closer = extended_destructor!("close_xrcd", close_xrcd, ibv_xrcd);
    // SAFETY: the context is valid, and outlives this function.
    let domain = unsafe {
        Object::new(
            "open_xrcd",
            || extended!(context, open_xrcd(context, &mut attr)),
            closer,
        )
    }?;
    let xrcd = domain.handle.raw()?;

    let mut attr = zeroed!(ibv_srq_init_attr_ex);
    // The mask says that the type, the PD, the domain and the CQ are given.
    (attr.comp_mask, attr.srq_type) = (0xf, ibv_srq_type::IBV_SRQT_XRC);
    (
        attr.pd,
        attr.xrcd,
        attr.cq,
        attr.attr.max_wr,
        attr.attr.max_sge,
    ) = (pd, xrcd, cq, 16, 1);
    let destroyer = destructor!("destroy_srq", ibv_destroy_srq);
    // SAFETY: its parents are valid, and are destroyed after it.
    let srq = unsafe {
        Object::new(
            "create_srq",
            || extended!(context, create_srq_ex(context, &mut attr)),
            destroyer,
        )
    }?;
    let (srq, mut limits) = (
        srq.handle.raw()?,
        ibv_srq_attr {
            srq_limit: 1,
            ..attr.attr
        },
    );
    // SAFETY: both pointers are valid.
    status("modify_srq", || unsafe {
        ibv_modify_srq(srq, &mut limits, ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as i32)
    })?;
    // SAFETY: as above.
    status("query_srq", || unsafe { ibv_query_srq(srq, &mut limits) })?;

    let (mut sender, mut receiver) = (zeroed!(ibv_qp_init_attr_ex), zeroed!(ibv_qp_init_attr_ex));
    (sender.qp_type, sender.comp_mask) = (
        ibv_qp_type::IBV_QPT_XRC_SEND,
        ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0,
    );
    (
        sender.pd,
        sender.send_cq,
        sender.cap.max_send_wr,
        sender.cap.max_send_sge,
    ) = (pd, cq, 16, 1);
    (receiver.qp_type, receiver.comp_mask) = (
        ibv_qp_type::IBV_QPT_XRC_RECV,
        ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_XRCD.0,
    );
    receiver.xrcd = xrcd;
    for mut attr in [sender, receiver] {
        let destroyer = destructor!("destroy_qp", ibv_destroy_qp);
        // SAFETY: its parents are valid, and are destroyed after it.
        let qp = unsafe {
            Object::new(
                "create_qp",
                || extended!(context, create_qp_ex(context, &mut attr)),
                destroyer,
            )
        }?;
        let (qp, (mut change, mask)) = (qp.handle.raw()?, init.attributes(Transport::Rc));
        // SAFETY: both pointers are valid.
        status("modify_qp", || unsafe {
            ibv_modify_qp(qp, &mut change, mask.0 as i32)
        })?;
    }
    Ok(())
}
