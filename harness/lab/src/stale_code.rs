//! Works around a race in QEMU's emulation of several CPUs, each on a thread of its own.
//!
//! Linux patches its code through a breakpoint, as it boots and for every probe. One CPU can keep
//! its translation of that breakpoint after another has removed it, and the kernel then oopses.

use rdmalab_protocol::{Result, kernel_log::STRAY_BREAKPOINT};

/// The race is rare, so an oops that comes so many times in a row has another cause.
const TRIES: usize = 4;

/// Calls `attempt` again if its guest died of that race.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..TRIES {
        match attempt() {
            Err(error) if error.to_string().contains(STRAY_BREAKPOINT) => eprintln!(
                "rdmalab: the guest oopsed on a breakpoint that QEMU had kept too long; trying a new guest"
            ),
            outcome => return outcome,
        }
    }
    attempt()
}

#[cfg(test)]
mod tests {
    use rdmalab_protocol::Error;

    use super::*;
    use crate::console::excerpt;

    /// Whether it succeeds when so many guests die of `oops`, and how many guests it takes.
    fn outcome(oops: &str, deaths: usize) -> (bool, usize) {
        let console = format!(
            "{oops}\n{}Kernel panic - not syncing",
            " frame\n".repeat(40)
        );
        let mut guests = 0;
        let outcome = retry(|| {
            guests += 1;
            match guests > deaths {
                true => Ok(()),
                false => Err(Error::CannotRun(excerpt(&console))),
            }
        });
        (outcome.is_ok(), guests)
    }

    #[test]
    fn only_a_stray_breakpoint_gets_another_guest_and_not_for_ever() {
        assert_eq!(outcome("Oops: int3: 0000 [#1] SMP", 1), (true, 2));
        assert_eq!(outcome("int3: 0000 [#1] PREEMPT SMP", 3), (true, 4));
        assert_eq!(outcome("Oops: int3: 0000 [#1] SMP", 9), (false, 4));
        assert_eq!(outcome("Oops: 0000 [#1] SMP", 1), (false, 1));
    }
}
