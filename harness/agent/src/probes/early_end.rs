//! Finds a function of the driver that gave up after a fault, in a verb that succeeded all the same.
//!
//! A verb's steps are its requests for memory and its copies. Every command to firmware asks for memory.

/// The frames of one step in the RDMA modules, innermost first: each a function and an offset.
pub(crate) type Frames<'a> = Vec<(&'a str, u64)>;

/// The function that never came to the last step that it makes in the `healthy` call, and that step.
/// The fault was at the step `hit` of the `faulted` call. `can_fail` picks the driver's functions that return errors.
pub(crate) fn find<'a, 'b>(
    faulted: &[Frames<'a>],
    hit: usize,
    healthy: &'b [Frames<'a>],
    can_fail: impl Fn(&str) -> bool,
) -> Option<(&'a str, &'b Frames<'a>)> {
    let place_in =
        |step: &Frames<'a>, function| step.iter().find(|frame| frame.0 == function).copied();
    let outermost_first = faulted[hit].iter().rev().filter(|frame| can_fail(frame.0));
    outermost_first
        .copied()
        .find_map(|at_fault @ (function, _)| {
            let last = healthy
                .iter()
                .rfind(|step| place_in(step, function).is_some())?;
            let makes = |steps: &[Frames<'a>], place| {
                steps.iter().any(|step| place_in(step, function) == place)
            };
            // A caller that goes another way, or tries again, has dealt with the error.
            let has_fallback = faulted[hit..]
                .iter()
                .any(|step| place_in(step, function).is_none() && !healthy.contains(step));
            let is_early =
                makes(healthy, Some(at_fault)) && !makes(&faulted[hit..], place_in(last, function));
            (is_early && !has_fallback).then_some((function, last))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a step, as `helper1<create2` for a helper's first place under the second place of `create`.
    fn steps(text: &str) -> Vec<Frames<'_>> {
        fn frame(word: &str) -> (&str, u64) {
            let (name, offset) = word.split_at(word.len() - 1);
            (name, offset.parse().unwrap())
        }
        text.split(' ')
            .map(|step| step.split('<').map(frame).collect())
            .collect()
    }

    #[test]
    fn only_a_function_that_can_fail_and_that_nobody_made_up_for_ended_early() {
        let healthy =
            steps("create1<core1 debug1<create2<core1 debug2<create2<core1 create3<core1 core2");
        for (faulted, hit, expected) in [
            ("create1<core1 core2", 0, Some("create")),
            // It undid its first step, and then returned success.
            (
                "create1<core1 debug1<create2<core1 undo1<create9<core1 core2",
                1,
                Some("create"),
            ),
            // A helper that returns nothing gave up.
            (
                "create1<core1 debug1<create2<core1 create3<core1 core2",
                1,
                None,
            ),
            // The caller took another way.
            ("create1<core1 slow1<core5 core2", 0, None),
            // The healthy call found the object in a cache, and says nothing of this path.
            ("create7<core1 core2", 0, None),
        ] {
            let found = find(&steps(faulted), hit, &healthy, |name| name == "create");
            assert_eq!(found.map(|(function, _)| function), expected, "{faulted}");
        }
    }
}
