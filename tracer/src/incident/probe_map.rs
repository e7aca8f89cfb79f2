//! The plan, at the addresses where the running kernel loaded its modules.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use rdmatrace_kmod::{
    body::{self, Place},
    failures::{Convention, Holds, Outcomes},
    module::Address,
    stack::{Callee, FunctionId, Stack},
};
use rdmatrace_model::symbol::plain_name;
use rustc_hash::FxHashMap;

use crate::plan::{Culprit, ENTRIES, Plan, methods};

/// A function of a loaded module.
#[derive(Clone, Debug)]
pub struct Function {
    pub range: Range<u64>,
    /// Without the compiler's suffix.
    pub name: Arc<str>,
    /// The same for a function and its cold part.
    pub identity: usize,
    pub module: usize,
    pub in_driver: bool,
    pub is_entry: bool,
}

/// What failed, if a [`Reason`] is the true one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blamed {
    /// The probed function's own check.
    Itself,
    /// A module's function, by address.
    Function(u64),
    /// The driver's function at this offset in `struct ib_device`.
    Operation(u32),
    Kernel(Arc<str>),
    Unknown,
}

/// One failure that can lead to a probe.
#[derive(Clone, Debug)]
pub struct Reason {
    pub blamed: Blamed,
    /// Where the call that failed returns to.
    pub returns_to: u64,
    pub by_null: bool,
    /// It accounts for what the result register holds.
    pub accounts_for_result: bool,
    pub registers: Vec<(Place, Holds)>,
    pub outcomes: Outcomes,
}

impl Reason {
    /// Whether a return address on the stack belongs to this reason's call.
    pub(super) fn is_call_before(&self, address: u64) -> bool {
        is_same_return(self.returns_to, address)
    }
}

/// Whether the call that ends at `planned` in the module's file can return to `seen` once loaded.
///
/// The kernel rewrites calls as it loads a module. A 5-byte call to a retpoline becomes a 2- or
/// 3-byte indirect call and NOPs on a CPU that needs none, so the return address moves back. Every
/// rewrite stays inside the original instruction, where no other call can return.
pub(super) fn is_same_return(planned: u64, seen: u64) -> bool {
    const MOST_PADDING_BYTES: u64 = 3;
    planned.wrapping_sub(seen) <= MOST_PADDING_BYTES
}

/// A probe in the running kernel.
#[derive(Clone, Debug)]
pub struct Site {
    /// Such as `ib_umem_get+0x1f4`.
    pub label: Arc<str>,
    pub reasons: Vec<Reason>,
    /// The return address is on top of the stack there.
    pub is_frameless: bool,
    /// A jump that it captures was made by the call that it checks, and by no earlier one.
    pub follows_jump: bool,
}

/// The functions and probes of the loaded modules, by kernel address.
#[derive(Clone, Default)]
pub struct ProbeMap {
    pub modules: Vec<Arc<str>>,
    /// In address order.
    pub functions: Vec<Function>,
    pub sites: FxHashMap<u64, Site>,
    /// Of the sites whose module has debug information.
    pub source_lines: FxHashMap<u64, Arc<str>>,
    /// For a call whose device is not known: the operations that only one function implements.
    pub sole_operations: BTreeMap<u32, u64>,
    /// By module, object id and method id.
    pub methods: FxHashMap<(usize, u16, u16), Arc<str>>,
}

/// Where each module's sections were loaded.
pub struct Placement(pub Vec<Vec<Option<u64>>>);

impl Placement {
    /// Translates an address in a module's file to the running kernel's.
    pub fn address(&self, module: usize, at: Address) -> Option<u64> {
        Some((*self.0[module].get(at.section())?)? + at.offset())
    }

    /// Returns the kernel address of a function.
    pub fn start(&self, stack: &Stack, id: FunctionId) -> Option<u64> {
        self.address(
            id.module,
            stack.modules[id.module].functions[id.index].range.start,
        )
    }
}

impl ProbeMap {
    /// Translates a plan to the addresses in `placement`.
    pub fn of(stack: &Stack, plan: &Plan, placement: &Placement) -> Self {
        let mut map = Self::default();
        let mut identities = FxHashMap::default();
        for (position, module) in stack.modules.iter().enumerate() {
            map.modules.push(module.name.clone());
            let in_driver = !stack.is_core(position);
            for symbol in &module.functions {
                let Some(start) = placement.address(position, symbol.range.start) else {
                    continue;
                };
                let fresh = identities.len();
                let whole = symbol.name.split(".cold").next().unwrap_or(&symbol.name);
                map.functions.push(Function {
                    range: start..start + (symbol.range.end.0 - symbol.range.start.0),
                    name: plain_name(&symbol.name).into(),
                    identity: *identities.entry((position, whole)).or_insert(fresh),
                    module: position,
                    in_driver,
                    is_entry: ENTRIES.iter().any(|entry| entry.function == whole),
                });
            }
            let defined = methods::defined_by(module).into_iter();
            map.methods.extend(
                defined.map(|((object, method), name)| ((position, object, method), name.into())),
            );
        }
        map.functions.sort_by_key(|function| function.range.start);
        for (&offset, functions) in &stack.implementations {
            if let [only] = functions[..] {
                map.sole_operations
                    .extend(placement.start(stack, only).map(|start| (offset, start)));
            }
        }
        for (id, probe) in plan.probes() {
            let Some(address) = placement.address(id.module, probe.address) else {
                continue;
            };
            let result = body::result_register(stack.modules[id.module].arch);
            let reasons = probe.explanations.iter().map(|explanation| {
                let (blamed, returns_to, by_null) = match &explanation.culprit {
                    Culprit::Itself => (Blamed::Itself, None, false),
                    Culprit::Call {
                        callee,
                        returns_to,
                        convention,
                    } => {
                        let blamed = match callee {
                            Callee::Function(id) => placement
                                .start(stack, *id)
                                .map_or(Blamed::Unknown, Blamed::Function),
                            Callee::Operation(offset) => Blamed::Operation(*offset),
                            Callee::Kernel(name) => Blamed::Kernel(name.clone()),
                            Callee::Unknown => Blamed::Unknown,
                        };
                        (
                            blamed,
                            placement.address(id.module, *returns_to),
                            *convention == Convention::Null,
                        )
                    }
                };
                let (registers, outcomes) =
                    (explanation.registers.clone(), explanation.outcomes.clone());
                Reason {
                    blamed,
                    returns_to: returns_to.unwrap_or(0),
                    by_null,
                    accounts_for_result: registers.iter().any(|(place, _)| *place == result),
                    registers,
                    outcomes,
                }
            });
            let label = stack.modules[id.module].describe(probe.address).into();
            map.sites.insert(
                address,
                Site {
                    label,
                    reasons: reasons.collect(),
                    is_frameless: probe.is_frameless,
                    follows_jump: probe.follows_jump,
                },
            );
        }
        map
    }

    /// Finds the function that holds `address`.
    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let index = self
            .functions
            .partition_point(|function| function.range.start <= address)
            .checked_sub(1)?;
        Some(&self.functions[index]).filter(|function| function.range.contains(&address))
    }

    /// Drops the functions of an unloaded module, since other code may take their addresses.
    pub fn forget(&mut self, module: &str) {
        self.functions
            .retain(|function| *self.modules[function.module] != *module);
    }

    /// Stops naming callees in the function of a probe that could not be placed, since the plan
    /// names some calls by ruling out the others.
    pub fn distrust(&mut self, missing_probe: u64) {
        let Some(identity) = self
            .function_at(missing_probe)
            .map(|function| function.identity)
        else {
            return;
        };
        let parts = self
            .functions
            .iter()
            .filter(|part| part.identity == identity);
        let parts: Vec<_> = parts.map(|part| part.range.clone()).collect();
        for (_, site) in self
            .sites
            .iter_mut()
            .filter(|(at, _)| parts.iter().any(|part| part.contains(at)))
        {
            site.reasons
                .iter_mut()
                .for_each(|reason| reason.blamed = Blamed::Unknown);
        }
    }
}
