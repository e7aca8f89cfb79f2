//! Requests that are wrong only for the state of their object, or for the driver that gets them.
//!
//! A driver may refuse or accept each, so their answers are neither returned nor recorded.

use std::ptr;

use rdma_sys::*;

use crate::{Access, Context, Cq, Gid, Mr, Qp, Srq, error::Result, page_size};

/// Maps a part of the device that no queue was given.
pub fn map_no_queue(context: &Context) -> Result<()> {
    let (context, size) = (context.handle.raw()?, page_size());
    // SAFETY: the context is valid, and a new mapping aliases nothing.
    unsafe {
        let fd = (*context).cmd_fd;
        let page = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ,
            libc::MAP_SHARED,
            fd,
            1 << 40,
        );
        if page != libc::MAP_FAILED {
            libc::munmap(page, size);
        }
    }
    Ok(())
}

/// Leaves a queue room for one request, whatever it holds.
pub fn shrink(srq: &Srq) -> Result<()> {
    let mut attr = ibv_srq_attr {
        max_wr: 1,
        max_sge: 1,
        srq_limit: 0,
    };
    // SAFETY: both pointers are valid.
    unsafe {
        ibv_modify_srq(
            srq.handle.raw()?,
            &mut attr,
            ibv_srq_attr_mask::IBV_SRQ_MAX_WR.0 as i32,
        )
    };
    Ok(())
}

/// Registers a region again, at another address and then with more access than its pages were pinned for.
pub fn register_again(mr: &Mr) -> Result<()> {
    let (raw, mut keys) = (mr.handle.raw()?, 0_u64);
    // SAFETY: the region, and so its PD and context, are valid.
    let (region, pd, fd) = unsafe { (*raw, (*(*raw).pd).handle, (*(*raw).context).cmd_fd) };
    // Libraries for drivers that allow only some of this send none of it. These are TRANS and ACCESS.
    for change in [1, 4] {
        let command = [
            // REREG_MR, and its lengths in words.
            11 | 14 << 32 | 2 << 48,
            &raw mut keys as u64,
            u64::from(region.handle) | change << 32,
            region.addr as u64,
            region.length as u64,
            region.addr as u64,
            u64::from(pd) | u64::from(Access::READ_WRITE.0) << 32,
        ];
        // SAFETY: both buffers have the lengths that the command states.
        unsafe { libc::write(fd, command.as_ptr().cast(), size_of_val(&command)) };
    }
    Ok(())
}

/// Asks for features that a library leaves out if its driver lacks them, so that only the driver can refuse.
///
/// None has the driver's own data, without which a NIC's driver makes no queue.
pub fn ask_for_extensions(qp: &Qp, cq: &Cq) -> Result<()> {
    let (qp, cq) = (qp.handle.raw()?, cq.handle.raw()?);
    // SAFETY: the queues, and so their PD and context, are valid.
    let (fd, handles) = unsafe {
        let handles = [(*qp).handle, (*cq).handle, (*(*qp).pd).handle];
        ((*(*qp).context).cmd_fd, handles)
    };
    let ([qp, cq, pd], mut response) = (handles.map(u64::from), [0_u64; 32]);
    let answer = response.as_mut_ptr() as u64;
    // SAFETY: each command states its own length, and one for the response that the buffer has.
    let send =
        |words: &[u64]| unsafe { libc::write(fd, words.as_ptr().cast(), size_of_val(words)) };
    let extended = |number: u64, words: &[u64], driver_words: &[u64]| {
        let lengths = (words.len() as u64) << 32 | 32 << 48;
        let header = [
            1 << 31 | number | lengths,
            answer,
            driver_words.len() as u64,
        ];
        send(&[&header, words, driver_words].concat())
    };
    // QUERY_DEVICE, with data for the driver.
    extended(1, &[0], &[u64::MAX]);
    // CREATE_CQ of one entry, with no channel, and time stamps.
    extended(18, &[0, 1, u64::from(u32::MAX), 1], &[]);
    // CREATE_QP, reliable and with room for one request, that blocks multicast loopback.
    let one_each = 1 | 1 << 32;
    extended(
        24,
        &[
            0,
            pd | cq << 32,
            cq,
            one_each,
            one_each,
            2 << 40,
            2 << 32,
            0,
        ],
        &[],
    );
    // MODIFY_QP, with only a rate limit.
    let mut change = [0; 15];
    change[8] = qp | 1 << (32 + 25);
    extended(26, &change, &[]);
    // CREATE_XSRQ, which matches tags.
    send(&[
        39 | 14 << 32 | 4 << 48,
        answer,
        0,
        2 | pd << 32,
        one_each,
        1 << 32,
        cq << 32,
    ]);
    Ok(())
}

/// Joins a group with every QP, however many it takes, and leaves it again.
pub fn crowd(qps: &[Qp], group: Gid) -> Result<()> {
    let gid = ibv_gid {
        raw: group.octets(),
    };
    // Twice, since a QP that a fault has left in the group cannot be destroyed.
    for step in [ibv_attach_mcast, ibv_detach_mcast, ibv_detach_mcast] {
        for qp in qps {
            // SAFETY: both pointers are valid.
            unsafe { step(qp.handle.raw()?, &gid, 0) };
        }
    }
    Ok(())
}
