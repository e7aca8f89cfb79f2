//! Disagreements that one call shows by itself, at no cost to healthy calls.

use rdmalab_bpf::trace::records::{self, call};

use super::{
    origin::{Origin, Seen},
    propagation::Propagation,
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

pub(crate) type Disagreement = (MismatchKind, Option<Origin>, Evidence);

pub(crate) fn in_success(call: &call, propagation: &Propagation<'_>) -> Option<Disagreement> {
    let mut errors = propagation.driver_errors();
    let (kind, found) = if u32::from(call.command.route) == records::ROUTE_CLOSE {
        // Closing retries each object until a round frees none, so only the last failure counts.
        let last = errors.last().filter(|_| propagation.passed(CLEANUP));
        (MismatchKind::OutlivedProcess, last)
    } else {
        let first = errors.find(|(errno, _)| !FALLBACKS.contains(&errno.0));
        (MismatchKind::Swallowed, first)
    };
    let (errno, origin) = found?;
    Some((kind, Some(origin), evidence! { errno: errno.to_string() }))
}

/// The driver finds an object in use, though the core has destroyed all that used it.
pub(crate) fn in_failure(call: &call, errno: Errno, origin: &Origin) -> Option<Disagreement> {
    let now = &call.circumstances;
    let is_unused = now.users_counted != 0 && now.users.iter().all(|&count| count == 0);
    let is_refused = origin.in_driver
        && origin.seen == Seen::Deciding
        && matches!(errno.0, libc::EBUSY | libc::EINVAL);
    let found = || evidence! { errno: errno.to_string(), users: 0 };
    (is_unused && is_refused)
        .then(|| (MismatchKind::OutlivedDestroy, Some(origin.clone()), found()))
}
