//! An audit of a sequence or a race.

use std::{collections::BTreeSet, fs};

use rdmalab_protocol::{
    Firing, Observation,
    sweep::{ANNOUNCEMENT, Script, digest, listed},
};
use rdmatrace_model::symbol::plain_name;

use super::execution::{Execution, Step};
use crate::{
    clock::monotonic_ns,
    faults::{Inspector, symbols::Symbols},
    probes::{baseline, calls::CallSite},
    script::Played,
    worker::{
        Workers,
        message::{Order, Reply},
    },
};

/// A race can begin where a lock is dropped, a reference is given up, or an object is handed to
/// others. Functions that do so have one of these in their names.
const OPENINGS: [&str; 12] = [
    "unlock", "up_read", "up_write", "put", "queue", "sched", "complete", "wake", "timer", "xa_",
    "commit", "add",
];
/// A race is held after at most so many calls of those, so many later calls of their callers, and so
/// many others. The later ones matter because a read of freed memory often shows nothing, and a write does.
const MOST_POINTS: [usize; 3] = [64, 12, 3];

impl Execution<'_> {
    /// A warm-up has no `announces`, and holds nothing.
    pub(super) fn play(
        &mut self,
        worker: &mut Workers,
        script: &Script,
        announces: Option<bool>,
    ) -> Step {
        let inspector = Inspector::of(self.agent)?;
        let (symbols, calls) = (
            &inspector.symbols,
            self.play_once(worker, script, None)?.calls,
        );
        let mut has_fired = !script.is_race() && !calls.is_empty();
        if !script.is_race() {
            // Addresses differ from boot to boot.
            let name = |call: &CallSite| {
                let symbol = symbols.at(call.address - 1)?;
                Some((digest(&symbol.name) + (call.address - symbol.address)) as u32)
            };
            self.pass_on(Observation::Covered(
                calls.iter().filter_map(name).collect(),
            ));
        } else if let Some(announces) = announces {
            for (address, what) in hold_points(symbols, &calls, script) {
                if announces {
                    // The finding then only lacks this line.
                    let _ = fs::write("/dev/kmsg", format!("<4>{ANNOUNCEMENT}{what}\n"));
                }
                let began_ns = monotonic_ns();
                if self.play_once(worker, script, Some(address))?.was_held {
                    self.pass_on(Observation::Altered(vec![(began_ns, what)]));
                    has_fired = true;
                }
                announces.then(baseline::check_poison);
            }
        }
        if has_fired {
            self.pass_on(Observation::Fired(Firing::new(0, monotonic_ns())));
        }
        Ok(())
    }

    /// Runs the script in a process of its own, which leaves its objects for the kernel to destroy.
    fn play_once(
        &mut self,
        worker: &mut Workers,
        script: &Script,
        hold: Option<u64>,
    ) -> Step<Played> {
        let mut played = Played::default();
        worker.fork(self.agent)?;
        worker.order(&Order::Play(Box::new((
            script.clone(),
            (&self.agent.device).into(),
            hold,
        ))));
        self.follow(worker, |_, _, reply, _| {
            if let Reply::Played(outcome) = reply {
                played = outcome?;
            }
            Ok(())
        })?;
        self.exit(worker).map(|_| played)
    }
}

/// The addresses to hold at, each with words for it. Where there are too many, the race's own steps
/// choose among them, so that a replay makes the same choice and another race a different one.
fn hold_points(symbols: &Symbols, calls: &[CallSite], script: &Script) -> Vec<(u64, String)> {
    let (mut points, against) = (MOST_POINTS.map(|_| Vec::new()), listed(&script.against));
    let mut opened = BTreeSet::new();
    for call in calls {
        let Some((caller, callee)) = symbols.at(call.address - 1).zip(symbols.at(call.callee))
        else {
            continue;
        };
        let (offset, callee) = (call.address - caller.address, plain_name(&callee.name));
        let what = format!(
            "({against}) while {}+{offset:#x} is held after its call of {callee}",
            caller.name
        );
        let class = match OPENINGS.iter().any(|word| callee.contains(word)) {
            true => 0,
            false if opened.contains(&caller.address) => 1,
            false => 2,
        };
        opened.extend((class == 0).then_some(caller.address));
        points[class].push((call.address, what));
    }
    for (points, most) in points.iter_mut().zip(MOST_POINTS) {
        points.sort_by_cached_key(|(_, what)| fastrand::Rng::with_seed(digest(what)).u64(..));
        points.truncate(most);
    }
    points.concat()
}
