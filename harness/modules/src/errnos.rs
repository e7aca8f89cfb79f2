//! Which errnos suit a function: those that its machine code can return.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_protocol::sweep::Errnos;
use rdmatrace_kmod::{
    body::Body,
    failures::{self, Convention},
    stack::{FunctionId, Stack},
};
use rdmatrace_model::{errno::Errno, symbol::plain_name};

/// For an error that comes from outside the RDMA modules, where most are for want of memory.
const FROM_ELSEWHERE: Errno = Errno(libc::ENOMEM);

pub(crate) fn of(stack: &Stack, driver: &str) -> Errnos {
    let mut known = BTreeMap::new();
    let mut errnos = Errnos {
        by_function: BTreeMap::new(),
        in_driver: BTreeSet::new(),
    };
    for id in stack.functions() {
        let (name, found) = (plain_name(stack.name(id)), returned(stack, id, &mut known));
        if found.is_empty() {
            continue;
        }
        if *stack.modules[id.module].name == *driver {
            errnos.in_driver.insert(name.into());
        }
        errnos.by_function.entry(name.into()).or_insert(found);
    }
    errnos
}

/// The function's own errnos or, if it only passes errors on, one of those.
fn returned(
    stack: &Stack,
    id: FunctionId,
    known: &mut BTreeMap<FunctionId, Vec<Errno>>,
) -> Vec<Errno> {
    if let Some(errnos) = known.get(&id) {
        return errnos.clone();
    }
    known.insert(id, Vec::new());
    let found = failures::find(
        &Body::of(&stack.modules[id.module], id.index),
        false,
        |_| false,
    );
    let exits = found
        .own
        .iter()
        .chain(found.calls.iter().map(|call| &call.failure));
    let constants = exits.flat_map(|failure| &failure.outcomes.constants);
    let own = constants.filter_map(|&value| Errno::from_return(value.into()));
    let own: BTreeSet<_> = own.filter(|errno| errno.0 <= libc::EHWPOISON).collect();
    let mut errnos = Vec::from_iter(own);
    for call in found.calls.iter().filter(|call| call.failure.outcomes.same) {
        let callee = stack.callee(id, &call.target);
        let passed_on = match stack.runs(&callee) {
            [] => (call.convention != Convention::Untested).then_some(FROM_ELSEWHERE),
            runs => runs
                .iter()
                .find_map(|&run| returned(stack, run, known).first().copied()),
        };
        errnos.extend(passed_on.filter(|_| errnos.is_empty()));
    }
    known.insert(id, errnos.clone());
    errnos
}
