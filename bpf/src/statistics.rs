//! The kernel's own account of how often BPF programs run, and for how long.

use std::os::fd::OwnedFd;

use aya::{programs::loaded_programs, sys::Stats};

use crate::{Error, Result};

/// Makes the kernel count program runs and their time until the descriptor is closed.
pub fn enable() -> Result<OwnedFd> {
    aya::sys::enable_stats(Stats::RunTime).map_err(Error::invalid("enable BPF statistics"))
}

/// Sums runs and nanoseconds over the programs whose id is wanted.
pub fn totals(is_wanted: impl Fn(u32) -> bool) -> (u64, u64) {
    let programs = loaded_programs()
        .flatten()
        .filter(|program| is_wanted(program.id()));
    programs.fold((0, 0), |(runs, ns), program| {
        (
            runs + program.run_count(),
            ns + program.run_time().as_nanos() as u64,
        )
    })
}
