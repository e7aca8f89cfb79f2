//! The few unsafe system calls that both the lab and the agent need.

#![allow(unsafe_code, reason = "each use says why it is sound")]

pub mod child;

/// Returns the time stamp counter, or 0 where there is none.
pub fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has RDTSC, and it touches no memory.
    unsafe {
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(not(target_arch = "x86_64"))]
    0
}
