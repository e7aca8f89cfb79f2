//! Follows the probes that one system call passed, to the error that really propagated.

use rdmalab_bpf::trace::records::{MAX_FRAMES, STEP_RETURN, device_facts, step};

use super::{
    atlas::{Atlas, Function, Reason},
    origin::{Origin, Seen},
};
use crate::{code::failures::Holds, errno::Errno};

/// One failure, followed outwards.
pub(super) struct Lead<'a> {
    pub first: &'a step,
    /// The outermost probe so far, and its function.
    last: &'a step,
    within: &'a Function,
    /// The error that reached `within`, where a register showed it.
    error: Option<Errno>,
    /// The ways in which `last` can have been reached.
    reasons: Reasons<'a>,
    pub first_reasons: Reasons<'a>,
    pub first_error: Option<Errno>,
}

/// Some of a site's reasons. None at all means that the function returns the error that it has.
#[derive(Clone, Copy, Default)]
pub(super) struct Reasons<'a> {
    all: &'a [Reason],
    chosen: u64,
}

impl<'a> Reasons<'a> {
    pub fn iter(self) -> impl Iterator<Item = &'a Reason> {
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

    fn such_that(all: &'a [Reason], test: impl Fn(&Reason) -> bool) -> Self {
        let chosen = all
            .iter()
            .take(64)
            .enumerate()
            .fold(0, |bits, (i, r)| bits | u64::from(test(r)) << i);
        Self { all, chosen }
    }
}

impl Lead<'_> {
    fn must_fail(&self) -> bool {
        self.reasons
            .iter()
            .all(|reason| reason.outcomes.must_fail())
    }

    fn may_fail(&self) -> bool {
        self.reasons.chosen == 0
            || self
                .reasons
                .iter()
                .any(|reason| reason.outcomes.same || reason.outcomes.must_fail())
    }

    /// Whether its function can go on to return `errno`.
    fn explains(&self, errno: Errno) -> bool {
        let is_same = self.error.is_none_or(|error| error == errno);
        let returns = |reason: &Reason| {
            // A null pointer becomes whichever errno its caller picks.
            let is_constant = |&constant: &i16| constant == 0 || i32::from(constant) == -errno.0;
            // Where the function can get over this failure, its other errnos are later failures'.
            (reason.outcomes.same && is_same)
                || (reason.outcomes.must_fail()
                    && reason.outcomes.constants.iter().any(is_constant))
        };
        if self.reasons.chosen == 0 {
            self.error == Some(errno)
        } else {
            self.reasons.iter().any(returns)
        }
    }
}

pub struct Trail<'a> {
    pub(super) atlas: &'a Atlas,
    pub(super) device: Option<&'a device_facts>,
    leads: Vec<Lead<'a>>,
}

pub(super) fn callers(step: &step) -> &[u64] {
    step.frames
        .get(1..(step.frame_count as usize).min(step.frames.len()))
        .unwrap_or(&[])
}

fn errno_in(register: u64) -> Option<Errno> {
    Errno::from_return((register as i32).into())
        .filter(|_| matches!(register >> 32, 0 | 0xffff_ffff))
}

impl<'a> Trail<'a> {
    /// `steps` come oldest first.
    pub fn follow(
        atlas: &'a Atlas,
        device: Option<&'a device_facts>,
        steps: impl Iterator<Item = &'a step>,
    ) -> Self {
        let mut trail = Self {
            atlas,
            device,
            leads: Vec::with_capacity(2),
        };
        for step in steps {
            if let Some(function) = atlas.function_at(step.ip) {
                trail.add(step, function);
            }
        }
        trail
    }

    fn add(&mut self, step: &'a step, function: &'a Function) {
        let register = |place: u8| step.registers.get(usize::from(place)).copied().unwrap_or(0);
        let fits = |reason: &Reason| {
            reason.registers.iter().all(|&(place, holds)| match holds {
                Holds::TheError => errno_in(register(place)).is_some(),
                Holds::Constant(constant) => register(place) as i32 == i32::from(constant),
            })
        };
        let is_return = step.kind == STEP_RETURN;
        let all = self
            .atlas
            .sites
            .get(&step.ip)
            .filter(|_| !is_return)
            .map_or(&[][..], |site| &site.reasons);
        let mut reasons = Reasons::such_that(all, fits);
        // An errno in the result register rules out the reasons that would not have put one there.
        let holds_error = |reason: &Reason| {
            reason.accounts_for_result
                && reason
                    .registers
                    .iter()
                    .any(|(_, holds)| *holds == Holds::TheError)
        };
        if reasons.iter().any(holds_error) {
            reasons = Reasons::such_that(all, |reason| reason.accounts_for_result && fits(reason));
        }
        let error_of = |reason: &Reason| {
            let held = reason
                .registers
                .iter()
                .find(|(_, holds)| *holds == Holds::TheError);
            errno_in(register(held?.0))
        };
        let error = if is_return {
            errno_in(register(0))
        } else {
            reasons.iter().find_map(error_of)
        };

        // Error blocks are shared and follow each other: the first that a failure passes decides.
        let is_this_frame = |lead: &&mut Lead<'_>| {
            lead.within.identity == function.identity
                && (is_return || callers(lead.last).first() == callers(step).first())
        };
        if let Some(lead) = self.leads.iter_mut().rev().find(is_this_frame) {
            if is_return && error.is_some_and(|errno| lead.explains(errno)) {
                (lead.error, lead.reasons) = (error, Reasons::default());
                return;
            }
            let is_same_error = lead.may_fail() && error.is_some() && error == lead.error;
            if !is_return && lead.last.ip != step.ip && (lead.must_fail() || is_same_error) {
                return;
            }
        }

        let atlas = self.atlas;
        let came_from = |lead: &Lead<'_>| {
            let is_here = |&&at: &&u64| {
                atlas
                    .function_at(at - 1)
                    .is_some_and(|f| f.identity == function.identity)
            };
            callers(lead.last).iter().find(is_here).copied()
        };
        let continued = self
            .leads
            .iter_mut()
            .filter(|lead| lead.may_fail())
            .filter_map(|lead| {
                let returned_to = came_from(lead)?;
                let by_call = Reasons::such_that(all, |reason| {
                    reason.returns_to == returned_to && fits(reason)
                });
                let is_that_call = by_call.chosen != 0;
                let continues = match error {
                    // Registers can hold the error of a call that the probe has no reason for.
                    Some(errno) => lead.explains(errno) && (is_that_call || is_return),
                    None => is_that_call,
                };
                continues.then_some((lead, by_call))
            });
        match continued.max_by_key(|(lead, _)| (lead.must_fail(), lead.last.sp)) {
            Some((lead, by_call)) => {
                let error = if is_return {
                    error
                } else {
                    by_call.iter().find_map(error_of)
                };
                *lead = Lead {
                    last: step,
                    within: function,
                    error,
                    reasons: by_call,
                    ..*lead
                };
            }
            None if is_return || reasons.chosen != 0 => self.leads.push(Lead {
                first: step,
                last: step,
                within: function,
                error,
                reasons,
                first_reasons: reasons,
                first_error: error,
            }),
            None => {}
        }
    }

    /// A probe that the thread passed outside an RDMA system call has no entry among its callers.
    fn is_in_this_call(&self, lead: &Lead<'_>) -> bool {
        let is_entry = |&at: &u64| {
            self.atlas
                .function_at(at - 1)
                .is_some_and(|function| function.is_entry)
        };
        lead.within.is_entry
            || lead.last.frame_count == MAX_FRAMES
            || callers(lead.last).iter().rev().any(is_entry)
    }

    /// Where the error that the system call returned came from.
    pub fn origin_of(&self, errno: Errno) -> Option<Origin> {
        let leads = self
            .leads
            .iter()
            .filter(|lead| lead.explains(errno) && self.is_in_this_call(lead));
        leads
            .max_by_key(|lead| (lead.last.sp, lead.must_fail()))
            .map(|lead| self.origin(lead))
    }

    /// Errors of driver functions, in a call that succeeded.
    pub fn driver_errors(&self) -> impl Iterator<Item = (Errno, Origin)> {
        let leads = self
            .leads
            .iter()
            .filter(|lead| lead.first.kind != STEP_RETURN && self.is_in_this_call(lead));
        leads.filter_map(|lead| {
            let origin = self.origin(lead);
            let fixed = || {
                Errno::from_return(
                    (*lead
                        .first_reasons
                        .iter()
                        .next()?
                        .outcomes
                        .constants
                        .first()?)
                    .into(),
                )
            };
            let left_the_origin =
                origin.seen == Seen::FromOutside || !std::ptr::eq(lead.first, lead.last);
            let errno = lead.error.or(lead.first_error).or_else(fixed)?;
            (left_the_origin && (origin.in_driver || lead.within.in_driver))
                .then_some((errno, origin))
        })
    }

    /// Whether some probe in the function `name` was passed, whatever came of it.
    pub fn passed(&self, name: &str) -> bool {
        let is_named = |step: &step| {
            self.atlas
                .function_at(step.ip)
                .is_some_and(|f| *f.name == *name)
        };
        self.leads
            .iter()
            .any(|lead| is_named(lead.first) || is_named(lead.last))
    }

    /// Whether a failure inside the function `name`, or below it, had this errno.
    pub fn saw_below(&self, name: &str, errno: Errno) -> bool {
        let is_below = |lead: &Lead<'_>| {
            self.origin(lead)
                .chain
                .iter()
                .any(|caller| **caller == *name)
        };
        self.leads
            .iter()
            .any(|lead| (lead.error == Some(errno) || lead.explains(errno)) && is_below(lead))
    }
}
