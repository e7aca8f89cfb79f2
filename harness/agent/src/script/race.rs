//! Runs a script once, and forces its race at one point.

use std::{thread, time::Duration};

use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use rdmalab_protocol::{
    Context, Result,
    sweep::{Effect, Script},
    workload::Port,
};
use rdmalab_verbs::host::set_real_time_priority;
use serde::{Deserialize, Serialize};

use super::player::Player;
use crate::probes::{
    baseline::check_poison,
    calls::{CallSite, Calls},
};

/// The time for the intruders to start waiting.
const GETTING_READY: Duration = Duration::from_millis(1);

/// What one run of a script showed.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Played {
    /// The calls that the RDMA modules made for a sequence, or for a race's held steps. A run that
    /// was to be held lists none.
    pub calls: Vec<CallSite>,
    /// The other steps began while a CPU was held.
    pub was_held: bool,
}

/// With no address to `hold` at, a race's two sides run one after the other.
pub(crate) fn play(script: &Script, port: &Port, hold: Option<u64>) -> Result<Played> {
    let (player, calls) = (Player::open(port)?, Calls::open()?);
    pin(0)?;
    let listed = if script.is_race() {
        player.play(&script.calls, false);
        &script.held
    } else {
        // Work that a call queues on this CPU then runs only when the sequence waits or pauses.
        set_real_time_priority(0, 1).or_cannot_run("cannot run a sequence")?;
        &script.calls
    };
    if !calls.arm(hold) {
        return Ok(Played::default());
    }
    // The work that is held may be on either CPU, so an intruder waits on each.
    let intrude = |cpu| {
        let is_my_turn = pin(cpu).is_ok() && calls.await_hold();
        if is_my_turn {
            player.play(&script.against, true);
            calls.take_work();
        }
        is_my_turn
    };
    let was_held = thread::scope(|scope| {
        let intruders = Vec::from_iter(
            (0..2)
                .filter(|_| hold.is_some())
                .map(|cpu| scope.spawn(move || intrude(cpu))),
        );
        hold.inspect(|_| thread::sleep(GETTING_READY));
        calls.during(|| player.play(listed, false));
        intruders
            .into_iter()
            .any(|intruder| intruder.join().unwrap_or(false))
    });
    // A reference that is taken on freed memory is put back as the process ends, and the poison with it.
    if was_held && script.against[0].call.effect() == Effect::Destroys {
        check_poison();
    }
    if hold.is_none() {
        player.play(&script.against, false);
    }
    Ok(Played {
        calls: calls.listed()?,
        was_held,
    })
}

fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    let pinned = only
        .set(cpu)
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &only));
    pinned.or_cannot_run(format_args!("cannot run on CPU {cpu}"))
}
