//! Tells apart the faults that share a key, such as the allocations of one function.

use std::collections::BTreeSet;

use crate::result::sweep::Answer;

pub type Aspect<'a> = &'a dyn Fn(&Answer) -> Option<String>;

/// The faults whose aspect has changed, each with what it was and what it is.
pub fn changes<'a>(
    (before, was): (&[&Answer], Aspect),
    (now, is): (&[&'a Answer], Aspect),
) -> Vec<(&'a Answer, String, String)> {
    let old: Vec<_> = before.iter().map(|answer| was(answer)).collect();
    let new: Vec<_> = now.iter().map(|answer| is(answer)).collect();
    let known: BTreeSet<_> = old.iter().flatten().map(String::as_str).collect();
    let count =
        |all: &[Option<String>], value: &str| all.iter().flatten().filter(|v| *v == value).count();
    // Faults pair up by their order, unless the function has gained or lost some.
    let pairs_up = before.len() == now.len();
    let change = |(index, &answer): (usize, &&'a Answer)| {
        let value = new[index].clone()?;
        let former = match old.get(index) {
            Some(Some(former)) if pairs_up => {
                // Another build may have the same faults in another order, under other names.
                let is_sure =
                    before[index].case == answer.case || count(&new, &value) > count(&old, &value);
                (is_sure && *former != value).then(|| former.clone())?
            }
            _ if known.is_empty() || known.contains(value.as_str()) => return None,
            _ => Vec::from_iter(known.iter().copied()).join(" or "),
        };
        Some((answer, former, value))
    };
    now.iter().enumerate().filter_map(change).collect()
}
