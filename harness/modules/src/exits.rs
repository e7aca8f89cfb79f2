//! The error exits of a driver's control paths, from its machine code.

use std::collections::BTreeSet;

use rdmalab_protocol::{CodeFacts, FailureStyle, sweep::Exit};
use rdmatrace_kmod::{
    body::{Body, Flow},
    failures,
    module::Reference,
    stack::{Callee, FunctionId, Stack},
};
use rdmatrace_model::symbol::plain_name;

/// Operations that start so are the data path.
const DATA_PATH: [&str; 6] = [
    "post_",
    "poll_",
    "peek_",
    "req_notify",
    "drain_",
    "process_mad",
];

/// Those of every function of `driver` that a program's system call can lead to by calls.
pub(crate) fn of(stack: &Stack, driver: &str, code: &CodeFacts) -> Vec<Exit> {
    let module_of = |id: FunctionId| &*stack.modules[id.module].name;
    let is_entry = |&id: &FunctionId| {
        stack.is_dispatcher(id.module)
            || module_of(id) == "rdma_ucm"
            || stack.name(id).starts_with(&format!("{driver}_handler_"))
    };
    let callbacks = BTreeSet::from_iter(
        stack
            .functions()
            .filter(|&id| module_of(id) == driver)
            .flat_map(|id| callbacks_of(stack, id)),
    );
    let mut queue = Vec::from_iter(stack.functions().filter(is_entry));
    let (mut seen, mut exits) = (BTreeSet::from_iter(queue.clone()), Vec::new());
    while let Some(id) = queue.pop() {
        let (module, name) = (&stack.modules[id.module], plain_name(stack.name(id)));
        let body = Body::of(module, id.index);
        let found = failures::find(
            &body,
            code.tested_as(name) == Some(FailureStyle::Null),
            |_| false,
        );
        // Only the analysis resolves a call through a device's operations.
        let direct = body
            .instructions
            .iter()
            .filter_map(|instruction| match &instruction.flow {
                Flow::Call(target) | Flow::TailCall(target) => Some(target),
                _ => None,
            });
        for target in direct.chain(found.calls.iter().map(|call| &call.target)) {
            let callee = stack.callee(id, target);
            let runs = stack
                .runs(&callee)
                .iter()
                .filter(|_| !is_data_path(stack, &callee));
            let ours = runs.filter(|&&run| stack.is_core(run.module) || module_of(run) == driver);
            queue.extend(ours.filter(|&&run| !callbacks.contains(&run) && seen.insert(run)));
        }
        if module_of(id) == driver {
            let calls = found
                .calls
                .iter()
                .filter(|call| call.is_healthy && call.propagates());
            let failures = found.own.iter().chain(calls.map(|call| &call.failure));
            let starts =
                BTreeSet::from_iter(failures.flat_map(|one| &one.exits).map(|exit| exit.at));
            let places = starts
                .iter()
                .filter_map(|&at| module.probe_place(body.instructions[at].address));
            exits.extend(places.map(|place| Exit {
                function: name.into(),
                place,
                line: None,
            }));
        }
    }
    exits.sort_by(|a, b| a.function.cmp(&b.function));
    exits
}

/// The functions whose address this one takes. Tasks, timers and sockets run them to move data, so
/// they are no control path even where a teardown calls them once more.
fn callbacks_of(stack: &Stack, id: FunctionId) -> Vec<FunctionId> {
    let module = &stack.modules[id.module];
    let body = Body::of(module, id.index);
    let taken = |(at, reference): &(_, Reference)| {
        let Reference::Local(to) = reference else {
            return None;
        };
        let index = module
            .function_at(*to)
            .filter(|&index| module.functions[index].range.start == *to)?;
        let holder = body
            .instructions
            .iter()
            .filter(|one| one.address <= *at)
            .max_by_key(|one| one.address)?;
        (holder.flow == Flow::Next).then_some(FunctionId { index, ..id })
    };
    module
        .references(&module.functions[id.index].range)
        .iter()
        .filter_map(taken)
        .collect()
}

fn is_data_path(stack: &Stack, callee: &Callee) -> bool {
    let Callee::Operation(offset) = callee else {
        return false;
    };
    let name = stack.layout.operations.get(offset);
    name.is_some_and(|name| DATA_PATH.iter().any(|start| name.starts_with(start)))
}
