//! Failures that libraries provoke on purpose. Only these known signatures are benign.

use rdmalab_bpf::trace::records::{self, command, request};

use crate::{errno::Errno, verb};

const ERESTARTSYS: i32 = 512;
/// The most work requests that a driver makes of a queue that asked for a few.
const MOST_ROUNDED_UP: u32 = 32;
const FIRST_VENDOR_ID: u16 = 1 << 12;

/// The name of the probe that a failed command is, if it is one.
pub fn probe(command: &command, errno: Errno) -> Option<&'static str> {
    let has = |flag| u32::from(command.flags) & flag != 0;
    let is_method = u32::from(command.route) == records::ROUTE_METHOD;
    let is_core = command.object < FIRST_VENDOR_ID && command.method < FIRST_VENDOR_ID;
    match (verb::of(command), errno.0) {
        // libibverbs learns whether the kernel takes ioctls from an empty one.
        (Some("query_device"), libc::ENOSPC) if has(records::COMMAND_EMPTY) => Some("ioctl_probe"),
        (Some("reg_dmabuf_mr"), _) if has(records::COMMAND_NO_FD) => Some("dmabuf_probe"),
        // Only the dispatcher may return this, and the library then sends the older command.
        (Some("reg_dmabuf_mr" | "reg_dm_mr" | "alloc_dm" | "advise_mr" | "create_counters"), _) => {
            None
        }
        (_, libc::EPROTONOSUPPORT) if is_method && is_core => Some("method_probe"),
        (Some("query_gid"), libc::ENODATA) => Some("gid_scan"),
        (Some("rdma_get_cm_event"), libc::EAGAIN) if has(records::COMMAND_NONBLOCKING) => {
            Some("event_poll")
        }
        (Some("rdma_get_cm_event" | "get_cq_event" | "get_async_event"), ERESTARTSYS) => {
            Some("interrupted_wait")
        }
        // This is how a library's event thread learns that the device was closed.
        (Some("get_async_event"), libc::EIO) => Some("events_closed"),
        _ => None,
    }
}

/// The cause given to a failure that was part of a search for the largest inline size.
pub const INLINE_PROBE: &str = "inline_probe";

/// Whether the failure could be a search for the largest inline size. The next call tells.
pub fn may_probe_inline(failed: &request, errno: Errno) -> bool {
    failed.inline_data != 0 && matches!(errno.0, libc::EINVAL | libc::ENOMEM)
}

/// By how much `next` shrinks the inline size, if it is otherwise the same `create_qp`.
pub fn inline_shrink(failed: &request, next: &request) -> Option<u32> {
    // A successful call overwrites its request with what it was given, which drivers round up.
    let is_like = |asked: u32, given: u32| {
        (asked..=asked.saturating_mul(2).max(MOST_ROUNDED_UP)).contains(&given)
    };
    let is_same_qp = is_like(failed.send_wr, next.send_wr) && is_like(failed.recv_wr, next.recv_wr);
    failed
        .inline_data
        .checked_sub(next.inline_data)
        .filter(|&by| by != 0 && is_same_qp)
}
