//! What the modules' machine code says and BTF does not. It suggests which value suits a site. A
//! score takes neither its sites nor its exact origins from here.

use std::collections::{BTreeMap, BTreeSet};

use rdmatrace_model::symbol::plain_name;
use serde::{Deserialize, Serialize};

use super::fails::FailureStyle;
use crate::{
    Site, TailCall,
    error::Result,
    operations::{Operation, Serves},
    plain_verb,
};

/// The function that pins user memory: in most kernels, in Linux 7.3, and in OFED.
const PINNING: [&str; 3] = ["ib_umem_get", "__ib_umem_get_va", "__ib_umem_get"];

/// What the machine code of the RDMA modules says of their functions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CodeFacts {
    pub tested_as: BTreeMap<String, FailureStyle>,
    pub tail_callers: BTreeMap<String, Vec<String>>,
    /// Each member of `ib_device_ops`, with the driver's function for it if it has one.
    pub operations: BTreeMap<String, Option<String>>,
    #[serde(default)]
    /// Some of the modules have no BTF, without which no trampoline attaches.
    pub lacks_btf: bool,
    /// Functions with no ftrace call, as a copy of an `inline` one has none.
    #[serde(default)]
    pub untraceable: BTreeSet<String>,
}

impl CodeFacts {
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
        (self.tested_as).insert(site.function.clone(), FailureStyle::Errno { bytes: 4 });
    }

    /// How the function's callers test its result, if any does.
    pub fn tested_as(&self, function: &str) -> Option<FailureStyle> {
        self.tested_as.get(function).copied()
    }

    /// Every function that can end by jumping to one of these, and so be missing from a stack.
    pub fn hidden_callers<'a>(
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_rules_out_only_the_jumps_that_it_could_show() {
        let mut code = CodeFacts {
            tail_callers: [("post".into(), vec!["drain".into(), "inline_copy".into()])].into(),
            untraceable: ["inline_copy".into()].into(),
            ..CodeFacts::default()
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
            let tested_as = defined
                .iter()
                .map(|&name| (name.into(), FailureStyle::ErrPtr));
            let code = CodeFacts {
                tested_as: tested_as.collect(),
                ..CodeFacts::default()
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
