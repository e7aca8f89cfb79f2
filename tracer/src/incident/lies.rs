//! Disagreements that one call shows by itself, at no cost to healthy calls.

use rdmalab_bpf::trace::records::{self, call};
use rdmatrace_model::{
    errno::Errno,
    record::{Evidence, MismatchKind},
};

use super::propagation::Propagation;
use crate::{
    evidence::evidence,
    firmware::Command,
    origin::{Origin, Seen},
    plan::CLEANUP,
};

/// Errnos with which a driver says "not this way", and falls back.
const FALLBACKS: [i32; 9] = [
    libc::EOPNOTSUPP,
    524,
    libc::ENOSYS,
    libc::EAGAIN,
    libc::ENOENT,
    libc::ENODATA,
    libc::EEXIST,
    libc::EINPROGRESS,
    libc::EALREADY,
];

pub(crate) type Disagreement = (MismatchKind, Option<Origin>, Evidence);

/// AWS's EFA driver lets the pinning of GPU memory fail, and then asks the GPU's driver.
fn tries_peer_memory(errno: Errno, origin: &Origin) -> bool {
    errno.0 == libc::EFAULT
        && origin
            .chain
            .windows(2)
            .any(|pair| pair[0].contains("ib_umem_get") && &*pair[1] == "efa_reg_mr")
}

pub(crate) fn in_success(call: &call, propagation: &Propagation<'_>) -> Option<Disagreement> {
    let mut errors = propagation.driver_errors();
    let is_close = u32::from(call.command.route) == records::ROUTE_CLOSE;
    if let Some(command) = Command::failed_destroy(&call.notes) {
        let kind = if is_close {
            MismatchKind::OutlivedProcess
        } else {
            MismatchKind::OutlivedDestroy
        };
        return Some((
            kind,
            errors.next().map(|(_, origin)| origin),
            command.evidence(),
        ));
    }
    let (kind, found) = if is_close {
        // Closing retries each object until a round frees none, so only the last failure counts.
        let last = errors.last().filter(|_| propagation.passed(CLEANUP));
        (MismatchKind::OutlivedProcess, last)
    } else {
        let first = errors.find(|(errno, origin)| {
            !FALLBACKS.contains(&errno.0) && !tries_peer_memory(*errno, origin)
        });
        (MismatchKind::Swallowed, first)
    };
    let (errno, origin) = found?;
    Some((kind, Some(origin), evidence! { errno: errno.to_string() }))
}

/// The driver finds an object in use, though the core has destroyed all that used it.
pub(crate) fn in_failure(call: &call, errno: Errno, origin: &Origin) -> Option<Disagreement> {
    let now = &call.circumstances;
    let is_unused = now.users_counted != 0 && now.users.iter().all(|&count| count == 0);
    // Firmware's own refusal is the incident's cause, and says no more than that.
    let is_refused = origin.in_driver
        && call.notes.firmware_failed == 0
        && origin.seen == Seen::Deciding
        && matches!(errno.0, libc::EBUSY | libc::EINVAL);
    let found = || evidence! { errno: errno.to_string(), users: 0 };
    (is_unused && is_refused)
        .then(|| (MismatchKind::OutlivedDestroy, Some(origin.clone()), found()))
}
