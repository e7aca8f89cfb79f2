//! Finds the shortest script that still shows a symptom, by taking out ever smaller parts.

use std::collections::BTreeSet;

use rdmalab_protocol::sweep::Script;

/// The next script to try, or none if nothing more can be taken out. `shows` says whether a script
/// has shown the symptom, if it has been tried. A race keeps its two sides.
pub fn next(first: &Script, shows: impl Fn(&Script) -> Option<bool>) -> Option<Script> {
    let (mut best, mut part) = (first.clone(), first.calls.len().max(1));
    loop {
        // Later calls depend on earlier ones, so they go first.
        let (length, mut end) = (best.calls.len(), best.calls.len());
        while end > 0 {
            let start = end.saturating_sub(part);
            let smaller = without(&best, start..end);
            match shows(&smaller) {
                _ if smaller.size() == 0 => {}
                None => return Some(smaller),
                Some(true) => best = smaller,
                Some(false) => {}
            }
            end = start.min(best.calls.len());
        }
        if part == 1 && best.calls.len() == length {
            return None;
        }
        part = part.div_ceil(2);
    }
}

/// It also loses the calls whose objects nothing creates any more.
fn without(script: &Script, part: std::ops::Range<usize>) -> Script {
    let (mut smaller, mut created) = (script.clone(), BTreeSet::new());
    smaller.calls.drain(part);
    smaller.calls.retain(|step| {
        let can_run = step.needs().iter().all(|slot| created.contains(slot));
        created.extend(step.creates().filter(|_| can_run));
        can_run
    });
    smaller
}
