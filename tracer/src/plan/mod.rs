//! Where to probe, from static analysis of the modules.

mod graph;
pub mod methods;
pub mod offline;
mod place;
pub mod show;

use std::collections::BTreeMap;

use graph::Graph;
pub use rdmatrace_kmod::{stack, survey};
use stack::{Callee, FunctionId, Stack};

use crate::code::{
    body::Place,
    failures::{Convention, Holds, Outcomes},
    module::Address,
};

/// A system call's way into the modules, and the program that sees its result.
pub struct Entry {
    pub module: &'static str,
    pub function: &'static str,
    pub program: &'static str,
}

pub const ENTRIES: [Entry; 9] = [
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_ioctl",
        program: "ioctl_exit",
    },
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_write",
        program: "write_exit",
    },
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_mmap",
        program: "mmap_exit",
    },
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_open",
        program: "open_exit",
    },
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_close",
        program: "close_exit",
    },
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_comp_event_read",
        program: "cq_event_exit",
    },
    Entry {
        module: "ib_uverbs",
        function: "ib_uverbs_async_event_read",
        program: "async_exit",
    },
    Entry {
        module: "rdma_ucm",
        function: "ucma_write",
        program: "cm_write_exit",
    },
    Entry {
        module: "rdma_ucm",
        function: "ucma_open",
        program: "cm_open_exit",
    },
];

/// Fails when a closing device is left with objects that cannot be destroyed.
pub const CLEANUP: &str = "__uverbs_cleanup_ufile";
/// Sees the status and syndrome of every firmware command.
const MLX5_COMMAND_CHECK: &str = "mlx5_cmd_check";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeKind {
    /// On an instruction that only a failure reaches.
    Branch,
    /// Just after a call whose failure has no branch of its own; reports an errno.
    Errno,
    /// The same, for a call that fails with a null pointer.
    Null,
    /// On a jump to a function that then returns in this one's name.
    TailCall,
    Mlx5Command,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Culprit {
    /// The probed function's own check.
    Itself,
    Call {
        callee: Callee,
        returns_to: Address,
        convention: Convention,
    },
}

/// One reason for which a probe can be the first that a failure passes in its function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    pub culprit: Culprit,
    /// It is ruled out if the registers hold anything else.
    pub registers: Vec<(Place, Holds)>,
    pub outcomes: Outcomes,
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub address: Address,
    pub kind: ProbeKind,
    pub explanations: Vec<Explanation>,
}

#[derive(Clone, Debug)]
pub enum Decision {
    Kept(Vec<Probe>),
    /// No system call's result depends on it.
    Unreached,
    CannotFail,
    /// It fails only where no probe would say more than its caller's does.
    AddsNothing,
}

pub struct Plan {
    pub decisions: BTreeMap<FunctionId, Decision>,
}

impl Plan {
    pub fn of(stack: &Stack) -> Self {
        let graph = Graph::of(stack);
        let decide = |id| {
            let Some(function) = graph.reached.get(&id) else {
                return Decision::Unreached;
            };
            let mut probes = place::probes(stack, &graph, id, function);
            if &**stack.name(id) == MLX5_COMMAND_CHECK {
                let address = stack.modules[id.module].functions[id.index].range.start;
                probes.push(Probe {
                    address,
                    kind: ProbeKind::Mlx5Command,
                    explanations: Vec::new(),
                });
            }
            let failures = &function.failures;
            if !probes.is_empty() {
                Decision::Kept(probes)
            } else if failures.own.is_empty()
                && !failures.calls.iter().any(|call| call.propagates())
            {
                Decision::CannotFail
            } else {
                Decision::AddsNothing
            }
        };
        Self {
            decisions: stack.functions().map(|id| (id, decide(id))).collect(),
        }
    }

    pub fn probes(&self) -> impl Iterator<Item = (FunctionId, &Probe)> {
        self.decisions.iter().flat_map(|(&id, decision)| {
            let probes = if let Decision::Kept(probes) = decision {
                &probes[..]
            } else {
                &[]
            };
            probes.iter().map(move |probe| (id, probe))
        })
    }

    /// The functions through which an error can reach a system call.
    pub fn fallible(&self) -> impl Iterator<Item = FunctionId> {
        let can_fail =
            |decision: &Decision| matches!(decision, Decision::Kept(_) | Decision::AddsNothing);
        self.decisions
            .iter()
            .filter(move |(_, decision)| can_fail(decision))
            .map(|(&id, _)| id)
    }
}
