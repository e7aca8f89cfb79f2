//! The rate of an emulated guest's time stamp counter.
//!
//! Left to measure it, the guest fails whenever the host is busy, and its clock falls back to
//! steps of 4 ms. On the instruction clock it would get nearly, but not exactly, 1 GHz.

use std::{
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use rdmalab_os::cycles;
use rdmalab_protocol::Clock;

const ONE_GHZ_IN_KHZ: u64 = 1_000_000;

pub(crate) fn khz(clock: Clock) -> u64 {
    /// QEMU passes the host's counter through.
    static HOST_KHZ: LazyLock<u64> = LazyLock::new(|| {
        let (start, start_cycles) = sample();
        thread::sleep(Duration::from_millis(20));
        let (end, end_cycles) = sample();
        let cycles = end_cycles.wrapping_sub(start_cycles);
        (cycles as f64 / (end - start).as_secs_f64() / 1000.0) as u64
    });
    match clock {
        Clock::Wall if cfg!(target_arch = "x86_64") => *HOST_KHZ,
        _ => ONE_GHZ_IN_KHZ,
    }
}

/// Both clocks at one moment: the tightest of several tries, since any may be preempted.
fn sample() -> (Instant, u64) {
    let tries = (0..8).map(|_| (cycles(), Instant::now(), cycles()));
    let tightest = tries.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    let (before, now, _) = tightest.expect("there are tries");
    (now, before)
}
