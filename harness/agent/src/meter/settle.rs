//! Moves the measuring process out of states in which its costs would change from round to round.

use std::rc::Rc;

use rdmalab_protocol::overhead::Control;
use rdmalab_verbs::{Buffer, monotonic_ns, page_size};

use super::{control, step::Step};
use crate::workload::session::{Outcome, Session};

/// The kernel keeps object ids in trees with this many to a leaf, and hands them out in turn.
const IDS_PER_LEAF: usize = 64;
/// Each uses up an id, and ids beyond 4,096 cost more.
const SPARE_OBJECTS: usize = 96;
const LEAST_LAYOUTS: usize = 4;
const MOST_LAYOUTS: usize = 24;

/// Uses up the ids that share a leaf with a long-lived object. They are cheaper, since their leaf
/// need not be made and freed.
pub(crate) fn object_ids(step: &mut Step) -> Outcome {
    (0..IDS_PER_LEAF).try_for_each(|_| step())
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
