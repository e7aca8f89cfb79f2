//! What the modules' machine code says and BTF does not. It suggests which value suits a site. A
//! score takes neither its sites nor its exact origins from here.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_protocol::{
    Site, TailCall,
    operations::{Operation, Serves},
    plain_verb,
};
use rdmatrace_kmod::{
    body::Body,
    failures::{self, Convention},
    module::Reference,
    stack::{FunctionId, Stack},
    survey::Survey,
};
use rdmatrace_model::symbol::plain_name;
use serde::{Deserialize, Serialize};

use super::fails::Fails;

/// The function that pins user memory: in most kernels, in Linux 7.3, and in OFED.
const PINNING: [&str; 3] = ["ib_umem_get", "__ib_umem_get_va", "__ib_umem_get"];

const FTRACE_CALL: &str = "__fentry__";

/// What the machine code of the RDMA modules says of their functions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Code {
    tested_as: BTreeMap<String, Fails>,
    tail_callers: BTreeMap<String, Vec<String>>,
    /// Each member of `ib_device_ops`, with the driver's function for it if it has one.
    operations: BTreeMap<String, Option<String>>,
    #[serde(default)]
    lacks_btf: bool,
    /// Functions with no ftrace call, as a copy of an `inline` one has none.
    #[serde(default)]
    untraceable: BTreeSet<String>,
}

impl Code {
    /// Reads it from the modules.
    pub fn of(stack: &Stack) -> Self {
        let survey = Survey::of(stack);
        let mut code = Self::default();
        for module in &stack.modules {
            code.lacks_btf |= !module.is_built_in() && module.section_bytes(".BTF").is_none();
            if module.imports.contains(FTRACE_CALL) {
                let is_ftrace = |(_, to): &(_, Reference)| matches!(to, Reference::Import(name) if &**name == FTRACE_CALL);
                let lacking = module.functions.iter().filter(|it| {
                    !it.name.contains(".cold")
                        && !module.references(&it.range).iter().any(is_ftrace)
                });
                code.untraceable
                    .extend(lacking.map(|it| plain_name(&it.name).into()));
            }
            let defined = module.functions.iter().map(|function| &function.name);
            for name in defined.chain(&module.imports).map(|name| plain_name(name)) {
                let fails = match survey.convention(name) {
                    Some(Convention::Errno) => Some(Fails::Errno { bytes: 4 }),
                    Some(Convention::ErrorPointer) => Some(Fails::ErrPtr),
                    Some(Convention::Null) => Some(Fails::Null),
                    Some(Convention::Untested) | None => None,
                };
                code.tested_as
                    .extend(fails.map(|fails| (name.to_owned(), fails)));
                if let callers @ [_, ..] = survey.tail_callers(name) {
                    code.tail_callers.insert(name.to_owned(), callers.to_vec());
                }
            }
        }
        // Some results are passed on untested. Callers test every pointer, so these are statuses.
        for id in stack.functions() {
            let name = plain_name(stack.name(id));
            if !code.tested_as.contains_key(name) && fails_by_itself(stack, id) {
                (code.tested_as).insert(name.into(), Fails::Errno { bytes: 4 });
            }
        }
        for (offset, member) in &stack.layout.operations {
            let function = stack
                .implementations
                .get(offset)
                // A variant, such as that for representors, adds to the name.
                .and_then(|all| all.iter().min_by_key(|&&id| stack.name(id).len()));
            let function = function.map(|&id| plain_name(stack.name(id)).into());
            code.operations.insert(member.to_string(), function);
        }
        code
    }

    /// Turns an operation, or the verb that it serves, into the driver's function for it, and
    /// `ib_umem_get` into this kernel's name for it.
    pub fn resolve(&self, site: &mut Site) -> Result<(), String> {
        let name = match Operation::of(&plain_verb(&site.function)).map(|found| found.serves) {
            Some(Serves::Driver(member)) => member,
            _ => &site.function,
        };
        // Some operations have a twin that serves programs, as `create_user_ah` is.
        let twin = self
            .operations
            .get(&name.replacen('_', "_user_", 1))
            .filter(|twin| twin.is_some());
        if let Some(function) = twin
            .or(self.operations.get(name))
            .filter(|_| site.module.is_none())
        {
            site.function = function
                .clone()
                .ok_or_else(|| format!("the driver has no operation {name}"))?;
        }
        let pinning = PINNING
            .into_iter()
            .find(|it| self.tested_as.contains_key(*it));
        if let Some(function) = pinning.filter(|_| site.function == PINNING[0]) {
            site.function = function.into();
        }
        Ok(())
    }

    /// Whether some of the modules have no BTF, without which no trampoline attaches.
    pub fn lacks_btf(&self) -> bool {
        self.lacks_btf
    }

    /// Replaces the tail calls that the machine code shows with those that were executed. A trace
    /// cannot show those of an untraceable function, so they stay.
    pub fn set_tail_calls(&mut self, calls: impl IntoIterator<Item = TailCall>) {
        for callers in self.tail_callers.values_mut() {
            callers.retain(|caller| self.untraceable.contains(caller));
        }
        for TailCall { caller, callee } in calls {
            self.tail_callers.entry(callee).or_default().push(caller);
        }
    }

    /// Lets a function of unknown type take an errno.
    pub fn assume_status(&mut self, site: &Site) {
        (self.tested_as).insert(site.function.clone(), Fails::Errno { bytes: 4 });
    }

    /// How the function's callers test its result, if any does.
    pub(crate) fn tested_as(&self, function: &str) -> Option<Fails> {
        self.tested_as.get(function).copied()
    }

    /// Every function that can end by jumping to one of these, and so be missing from a stack.
    pub(crate) fn hidden_callers<'a>(
        &'a self,
        functions: impl Iterator<Item = &'a str>,
    ) -> BTreeSet<&'a str> {
        let (mut found, mut queue) = (BTreeSet::new(), Vec::from_iter(functions));
        while let Some(function) = queue.pop() {
            let callers = self.tail_callers.get(function).into_iter().flatten();
            queue.extend(
                callers
                    .map(|name| plain_name(name))
                    .filter(|name| found.insert(*name)),
            );
        }
        found
    }
}

fn fails_by_itself(stack: &Stack, id: FunctionId) -> bool {
    let body = Body::of(&stack.modules[id.module], id.index);
    !failures::find(&body, false, |_| false).own.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_rules_out_only_the_jumps_that_it_could_show() {
        let mut code = Code {
            tail_callers: [("post".into(), vec!["drain".into(), "inline_copy".into()])].into(),
            untraceable: ["inline_copy".into()].into(),
            ..Code::default()
        };
        code.set_tail_calls([]);
        assert_eq!(
            code.hidden_callers(["post"].into_iter()),
            ["inline_copy"].into()
        );
    }

    #[test]
    fn the_pinning_function_is_renamed_only_where_it_is_absent() {
        let resolved = |defined: &[&str]| {
            let tested_as = defined.iter().map(|&name| (name.into(), Fails::ErrPtr));
            let code = Code {
                tested_as: tested_as.collect(),
                ..Code::default()
            };
            let mut site = Site {
                function: "ib_umem_get".into(),
                module: None,
            };
            code.resolve(&mut site).unwrap();
            site.function
        };
        assert_eq!(resolved(&["__ib_umem_get", "ib_umem_get"]), "ib_umem_get");
        assert_eq!(resolved(&["__ib_umem_get_va"]), "__ib_umem_get_va");
        assert_eq!(resolved(&[]), "ib_umem_get");
    }
}
