//! Disagreements that one call shows by itself, at no cost to healthy calls.

use rdmalab_bpf::trace::records::{self, call};

use super::{
    origin::{Origin, Seen},
    trail::Trail,
};
use crate::{
    errno::Errno,
    evidence::evidence,
    plan::CLEANUP,
    record::{Evidence, MismatchKind},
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

pub type Lie = (MismatchKind, Option<Origin>, Evidence);

pub fn in_success(call: &call, trail: &Trail<'_>) -> Option<Lie> {
    if u32::from(call.command.route) == records::ROUTE_CLOSE {
        // Closing tries each object until a round frees none. Failures before that are only order.
        let (errno, origin) = trail
            .driver_errors()
            .last()
            .filter(|_| trail.passed(CLEANUP))?;
        return Some((
            MismatchKind::OutlivedProcess,
            Some(origin),
            evidence! { errno: errno.to_string() },
        ));
    }
    let (errno, origin) = trail
        .driver_errors()
        .find(|(errno, _)| !FALLBACKS.contains(&errno.0))?;
    Some((
        MismatchKind::Swallowed,
        Some(origin),
        evidence! { errno: errno.to_string() },
    ))
}

/// The driver finds an object in use, though the core has destroyed all that used it.
pub fn in_failure(call: &call, errno: Errno, origin: &Origin) -> Option<Lie> {
    let now = &call.circumstances;
    let is_unused = now.users_counted != 0 && now.users.iter().all(|&count| count == 0);
    let is_refused = origin.in_driver
        && origin.seen == Seen::Deciding
        && matches!(errno.0, libc::EBUSY | libc::EINVAL);
    let found = || evidence! { errno: errno.to_string(), users: 0 };
    (is_unused && is_refused)
        .then(|| (MismatchKind::OutlivedDestroy, Some(origin.clone()), found()))
}
