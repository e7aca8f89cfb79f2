//! Names a place in a way that holds in two builds, though functions were renamed or inlined.

use std::collections::HashSet;

use rdmalab_protocol::{FaultKind, sweep::Case};

use crate::result::sweep::Answer;

/// The functions that each verb passes through in both builds.
pub(crate) struct Anchors<'a>(HashSet<(Option<&'a str>, &'a str)>);

/// Faults with the same key are one fault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    verb: Option<String>,
    fault: FaultKind,
    /// For a fault that has no site, the workload.
    anchor: Option<String>,
    /// A function that fails is not its caller failing, though memory that it asks for may come to
    /// be asked for by its caller.
    is_below: bool,
    value: Option<String>,
}

impl<'a> Anchors<'a> {
    pub(crate) fn of(old: &'a [Answer], new: &'a [Answer]) -> Self {
        let functions = |answers: &'a [Answer]| -> HashSet<_> {
            let of =
                |answer: &'a Answer| answer.chain.split(' ').map(|f| (answer.verb.as_deref(), f));
            answers.iter().flat_map(of).collect()
        };
        Self(&functions(old) & &functions(new))
    }

    /// The innermost function of a chain that both builds have.
    pub(crate) fn find<'c>(
        &self,
        verb: Option<&str>,
        chain: impl IntoIterator<Item = &'c str>,
    ) -> Option<&'c str> {
        chain
            .into_iter()
            .find(|&function| self.0.contains(&(verb, function)))
    }

    pub(crate) fn key(&self, case: &Case, verb: Option<&str>, chain: &str) -> Key {
        let anchor = match case.site {
            Some(_) => self.find(verb, chain.split(' ')),
            None => Some(case.workload.as_str()),
        };
        Key {
            verb: verb
                .filter(|_| case.site.is_some() || case.call.is_some())
                .map(String::from),
            fault: case.fault,
            anchor: anchor.map(String::from),
            is_below: case.fault == FaultKind::Function && anchor != case.function(),
            value: case.value.clone().map(String::from),
        }
    }

    pub(crate) fn key_of(&self, answer: &Answer) -> Key {
        self.key(&answer.case, answer.verb.as_deref(), &answer.chain)
    }
}
