//! Moves the measuring process out of states in which its costs would change from round to round.

use std::{collections::BTreeSet, rc::Rc};

use rdmalab_protocol::{
    overhead::Case,
    workload::{Control, Operation},
};
use rdmalab_verbs::{Ah, Buffer, monotonic_ns, page_size};

use super::{control, step::Step};
use crate::workloads::session::{Outcome, Session};

/// The kernel hands out object ids in turn, and keeps them in trees of 64 to a node. Those from
/// here to 262,144 have three levels, and none shares a leaf with a long-lived object.
const IDS_TO_SKIP: usize = 64 * 64 + 64;
const SPARE_OBJECTS: usize = 96;
const LEAST_LAYOUTS: usize = 4;
const MOST_LAYOUTS: usize = 24;

/// Uses up the low ids of each kind of object that the cases make. They are cheaper, so a cost would
/// otherwise rise by up to 15% in the round in which they ran out. It also grows the slab caches, which
/// the first round would otherwise do.
pub(crate) fn object_ids<'a>(
    session: &Rc<Session>,
    cases: impl Iterator<Item = &'a Case>,
) -> Outcome {
    use Control::*;
    let kinds = cases.flat_map(|case| match case.operation {
        Operation::Control(CmConnect) => vec![AllocPd, CreateCq, CreateQp],
        Operation::Control(QpBringUp) => vec![CreateQp],
        Operation::Control(
            which @ (RegMr | AllocPd | CreateQp | CreateCq | CreateSrq | AllocMw
            | CreateCompChannel | OpenDevice),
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

/// rxe has only 32,768 ids for address handles, and rdma_cm uses them up within a few rounds. While
/// these handles live, each branch of the tree exists, so all ids cost the same.
pub(crate) fn address_handles(session: &Session) -> Outcome<Vec<Ah>> {
    const IDS_IN_A_BRANCH: usize = 64 * 64;
    let (pd, mut anchors) = (session.pd()?, Vec::new());
    for id in 0..8 * IDS_IN_A_BRANCH {
        let handle = Ah::new(&pd, &session.loopback())?;
        anchors.extend((id % IDS_IN_A_BRANCH == 0).then_some(handle));
    }
    Ok(anchors)
}

/// A tracer's start and stop leave slabs with one free slot each. A step can then take the
/// allocator's slow path every time, which is 1% of the smallest verbs. For those this leaves slabs
/// with room, and gives how many objects it made and destroyed.
pub(crate) fn slabs(session: &Session, operation: Operation) -> Outcome<usize> {
    fn spares<T>(make: impl Fn() -> Outcome<T>) -> Outcome<usize> {
        let spares: Outcome<Vec<_>> = (0..SPARE_OBJECTS).map(|_| make()).collect();
        spares.map(|spares| spares.len())
    }
    match operation {
        Operation::Control(Control::AllocPd) => spares(|| session.pd()),
        Operation::Control(Control::CreateAh) => {
            let pd = session.pd()?;
            spares(|| Ok(Ah::new(&pd, &session.loopback())?))
        }
        _ => Ok(0),
    }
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
