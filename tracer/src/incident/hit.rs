//! Reads what a probe captured when it was hit.

use std::borrow::Cow;

use rdmalab_bpf::trace::records::{STEP_PROBE, step};
use rdmatrace_model::errno::Errno;

use super::probe_map::{ProbeMap, Reason};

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

/// Puts back the callers that a stack lacks on arm64, and on x86-64 with frame pointers.
///
/// The unwinder follows frame records. Before a function has made its record, after it has dropped
/// it, and in a leaf, only the link register or the top of the stack holds the direct caller.
pub(super) fn with_direct_callers<'a>(map: &ProbeMap, steps: &'a [step]) -> Cow<'a, [step]> {
    const LINK_REGISTER: usize = 30;
    let mut steps = Cow::Borrowed(steps);
    for index in 0..steps.len() {
        let step = &steps[index];
        let is_missing = callers(step).first() != Some(&step.top)
            && map
                .sites
                .get(&step.ip)
                .is_some_and(|site| site.is_frameless);
        if let Some(link) = step
            .registers
            .get(LINK_REGISTER)
            .copied()
            .or(is_missing.then_some(step.top))
        {
            add_direct_caller(map, &mut steps.to_mut()[index], link);
        }
    }
    steps
}

fn add_direct_caller(map: &ProbeMap, step: &mut step, link: u64) {
    // Pointer authentication signs the upper bits. An address has at least 36, and modules are close.
    const UPPER_BITS: u32 = 64 - 36;
    let distance = (link.wrapping_sub(step.ip) << UPPER_BITS) as i64 >> UPPER_BITS;
    let link = step.ip.wrapping_add_signed(distance);
    let identity = |at| map.function_at(at).map(|function| function.identity);
    // Once the function has made a call, the register points into the function itself.
    let is_caller =
        identity(link.wrapping_sub(1)).is_some_and(|caller| Some(caller) != identity(step.ip));
    if step.kind == STEP_PROBE
        && step.frame_count > 0
        && is_caller
        && callers(step).first() != Some(&link)
    {
        step.frames[1..].rotate_right(1);
        step.frames[1] = link;
        step.frame_count = (step.frame_count + 1).min(step.frames.len() as u32);
        // Its stack pointer can be its caller's, and the greater of two must be the outer.
        step.sp = step.sp.saturating_sub(1);
    }
}

/// The errno in a register, as an `int`, a `long` or an error pointer.
pub(super) fn errno_in(register: u64) -> Option<Errno> {
    Errno::from_return((register as i32).into())
        .filter(|_| matches!(register >> 32, 0 | 0xffff_ffff))
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::incident::probe_map::{Function, Site};

    const PROBED: u64 = 0xffff_8000_7a00_0000;
    const CALLER: u64 = PROBED + 0x100;
    const OUTER: u64 = PROBED + 0x200;

    fn hit(unwound: &[u64]) -> (ProbeMap, step) {
        let function = |(identity, start)| Function {
            range: start..start + 0x100,
            name: "".into(),
            identity,
            module: 0,
            in_driver: false,
            is_entry: false,
        };
        let map = ProbeMap {
            functions: (0..).zip([PROBED, CALLER, OUTER]).map(function).collect(),
            ..ProbeMap::default()
        };
        let mut step = step {
            kind: STEP_PROBE,
            ip: PROBED + 0x40,
            frame_count: 1 + unwound.len() as u32,
            ..Zeroable::zeroed()
        };
        step.frames[1..=unwound.len()].copy_from_slice(unwound);
        (map, step)
    }

    fn callers_with(link: u64, unwound: &[u64]) -> Vec<u64> {
        let (map, mut step) = hit(unwound);
        add_direct_caller(&map, &mut step, link);
        callers(&step).to_vec()
    }

    #[test]
    fn the_direct_caller_appears_once_with_or_without_a_frame_record() {
        let whole = [CALLER + 8, OUTER + 8];
        let signed = (CALLER + 8) ^ 0x5a31 << 48;
        for link in [CALLER + 8, signed] {
            assert_eq!(callers_with(link, &whole[1..]), whole);
            assert_eq!(callers_with(link, &whole), whole);
        }
        let (after_a_call, scratch) = (PROBED + 0x20, 7);
        assert_eq!(callers_with(after_a_call, &whole), whole);
        assert_eq!(callers_with(scratch, &whole), whole);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_top_of_the_stack_is_a_caller_only_outside_a_frame() {
        for (is_frameless, wanted) in [(true, &[CALLER + 8, OUTER + 8][..]), (false, &[OUTER + 8])]
        {
            let (mut map, step) = hit(&[OUTER + 8]);
            map.sites.insert(
                step.ip,
                Site {
                    label: "".into(),
                    reasons: Vec::new(),
                    is_frameless,
                    follows_jump: false,
                },
            );
            let steps = [step {
                top: CALLER + 8,
                ..step
            }];
            assert_eq!(callers(&with_direct_callers(&map, &steps)[0]), wanted);
        }
    }
}
