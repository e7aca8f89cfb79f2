//! How every function reports failure, for tools that inject faults.

use rustc_hash::FxHashMap;

use super::stack::{Callee, Stack};
use crate::{
    body::Body,
    failures::{self, Convention},
};

/// How each function reports failure, as its callers show, whether or not a verb reaches it.
pub struct Survey {
    conventions: FxHashMap<String, Convention>,
    tail_callers: FxHashMap<String, Vec<String>>,
}

impl Survey {
    /// Analyses every call in the stack.
    pub fn of(stack: &Stack) -> Self {
        let name = |id| crate::plain_name(stack.name(id)).to_owned();
        let mut survey = Self {
            conventions: FxHashMap::default(),
            tail_callers: FxHashMap::default(),
        };
        let mut passed_on = Vec::new();
        for id in stack.functions() {
            let body = Body::of(&stack.modules[id.module], id.index);
            for call in failures::find(&body, false, |_| false).calls {
                let callees = match stack.callee(id, &call.target) {
                    Callee::Kernel(name) => vec![name.to_string()],
                    other => stack.runs(&other).iter().copied().map(name).collect(),
                };
                for callee in callees {
                    if call.is_tail {
                        survey
                            .tail_callers
                            .entry(callee.clone())
                            .or_default()
                            .push(name(id));
                    }
                    match call.convention {
                        Convention::Untested => passed_on.push((name(id), callee)),
                        // One caller that tests for an error pointer outweighs those that test for null.
                        tested => {
                            let known = survey.conventions.entry(callee).or_insert(tested);
                            *known = tested.min(*known);
                        }
                    }
                }
            }
        }
        while let Some(index) = passed_on
            .iter()
            .position(|(caller, _)| survey.conventions.contains_key(caller))
        {
            let (caller, callee) = passed_on.swap_remove(index);
            let inherited = survey.conventions[&caller];
            survey.conventions.entry(callee).or_insert(inherited);
        }
        survey
    }

    /// Returns how `function` reports failure, or `None` if no caller tests its result. A `long`
    /// that is compared with zero reads as `Null`.
    pub fn convention(&self, function: &str) -> Option<Convention> {
        self.conventions.get(function).copied()
    }

    /// The functions that jump to `function`, and so are missing from its stack traces.
    pub fn tail_callers(&self, function: &str) -> &[String] {
        self.tail_callers.get(function).map_or(&[], Vec::as_slice)
    }
}
