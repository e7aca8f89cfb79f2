//! Moves the measuring process out of states in which its costs would change from round to round.

use std::{collections::BTreeSet, rc::Rc};

use rdmalab_protocol::overhead::{Case, Control, Operation};
use rdmalab_verbs::{Buffer, monotonic_ns, page_size};

use super::{control, step::Step};
use crate::workload::session::{Outcome, Session};

/// The kernel hands out object ids in turn, and keeps them in trees of 64 to a node. Those from
/// here to 262,144 have three levels, and none shares a leaf with a long-lived object.
const IDS_TO_SKIP: usize = 64 * 64 + 64;
const SPARE_OBJECTS: usize = 96;
const LEAST_LAYOUTS: usize = 4;
const MOST_LAYOUTS: usize = 24;

/// Uses up the low ids of each kind of object that the cases make. They are cheaper, so a cost would
/// otherwise rise by up to 15% in the round in which they ran out.
pub(crate) fn object_ids<'a>(
    session: &Rc<Session>,
    cases: impl Iterator<Item = &'a Case>,
) -> Outcome {
    use Control::*;
    let kinds = cases.flat_map(|case| match case.operation {
        Operation::Control(CmConnect) => vec![AllocPd, CreateCq, CreateQp],
        Operation::Control(QpBringUp) => vec![CreateQp],
        Operation::Control(
            which @ (RegMr | AllocPd | CreateQp | CreateCq | CreateSrq | CreateAh | AllocMw
            | OpenDevice),
        ) => vec![which],
        _ => Vec::new(),
    });
    // All are made before any id is used up, since each holds objects of other kinds.
    let steps = BTreeSet::from_iter(kinds)
        .into_iter()
        .map(|which| control::prepare(session, which, page_size()));
    for mut step in steps.collect::<Outcome<Vec<_>>>()? {
        (0..IDS_TO_SKIP).try_for_each(|_| step())?;
    }
    Ok(())
}

/// A tracer's start and stop leave slabs with one free slot each. A step can then take the
/// allocator's slow path every time, which is 1% of `alloc_pd`. This leaves slabs with room, and
/// gives how many PDs it made and destroyed.
pub(crate) fn slabs(session: &Session) -> Outcome<usize> {
    let spares: Outcome<Vec<_>> = (0..SPARE_OBJECTS).map(|_| session.pd()).collect();
    spares.map(|spares| spares.len())
}

/// In some layouts of the address space, mapping and unmapping a queue costs a fifth more and
/// varies five times as much. This adds mappings until the layout is among the cheapest seen.
pub(crate) fn address_space(session: &Rc<Session>) -> Outcome<Vec<Buffer>> {
    let mut create_qp = control::prepare(session, Control::CreateQp, 0)?;
    let (mut spacers, mut best) = (Vec::with_capacity(MOST_LAYOUTS), u64::MAX);
    for layout in 1..=MOST_LAYOUTS {
        let cost = least_cost(&mut create_qp)?;
        best = best.min(cost);
        if layout >= LEAST_LAYOUTS && cost < best + best / 16 {
            break;
        }
        // Neighbours with the same protection would merge.
        let map = [Buffer::new, Buffer::read_only][layout % 2];
        spacers.push(map(4 * page_size())?);
    }
    // Freeing its CQ's mapping would change the layout again.
    std::mem::forget(create_qp);
    Ok(spacers)
}

fn least_cost(step: &mut Step) -> Outcome<u64> {
    (0..5).try_fold(u64::MAX, |least, _| {
        let start = monotonic_ns();
        step()?;
        Ok(least.min(monotonic_ns() - start))
    })
}
