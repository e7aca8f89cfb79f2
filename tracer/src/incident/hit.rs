//! Reads what a probe captured when it was hit.

use rdmalab_bpf::trace::records::step;

use super::probe_map::Reason;
use crate::errno::Errno;

/// A subset of a probe's reasons. An empty one means that the function returns the error that it
/// has.
#[derive(Clone, Copy, Default)]
pub(super) struct Reasons<'a> {
    all: &'a [Reason],
    pub chosen: u64,
}

impl<'a> Reasons<'a> {
    pub(super) fn iter(self) -> impl Iterator<Item = &'a Reason> {
        let mut left = self.chosen;
        std::iter::from_fn(move || {
            let reason = self
                .all
                .get(left.trailing_zeros() as usize)
                .filter(|_| left != 0)?;
            left &= left - 1;
            Some(reason)
        })
    }

    pub(super) fn such_that(all: &'a [Reason], test: impl Fn(&Reason) -> bool) -> Self {
        let chosen = all
            .iter()
            .take(64)
            .enumerate()
            .fold(0, |bits, (i, r)| bits | u64::from(test(r)) << i);
        Self { all, chosen }
    }
}

/// The return addresses on the stack, innermost first.
pub(super) fn callers(step: &step) -> &[u64] {
    step.frames
        .get(1..(step.frame_count as usize).min(step.frames.len()))
        .unwrap_or(&[])
}

/// The errno in a register, as an `int`, a `long` or an error pointer.
pub(super) fn errno_in(register: u64) -> Option<Errno> {
    Errno::from_return((register as i32).into())
        .filter(|_| matches!(register >> 32, 0 | 0xffff_ffff))
}
