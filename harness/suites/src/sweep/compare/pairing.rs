//! Tells apart the faults that share a key, such as the allocations of one function.

use itertools::Itertools;

use crate::result::sweep::Answer;

pub(crate) type Aspect<'a> = &'a dyn Fn(&Answer) -> Option<String>;

/// The first fault whose aspect has changed, with what it was and what it is.
pub(crate) fn first_change<'a>(
    before: &[&Answer],
    now: &[&'a Answer],
    of: Aspect,
) -> Option<(&'a Answer, String, String)> {
    let old: Vec<_> = before.iter().map(|answer| of(answer)).collect();
    let new: Vec<_> = now.iter().map(|answer| of(answer)).collect();
    let [was, is] = [&old, &new].map(|all| all.iter().flatten().counts());
    // Faults pair up by their order, unless the function has gained or lost some.
    let pairs_up = before.len() == now.len();
    now.iter().enumerate().find_map(|(index, &answer)| {
        let value = new[index].as_ref()?;
        let former = match old.get(index) {
            Some(Some(former)) if pairs_up => {
                // Another build may have the same faults in another order, under other names.
                let is_sure = before[index].case == answer.case || is.get(value) > was.get(value);
                (is_sure && former != value).then(|| former.clone())?
            }
            _ if was.is_empty() || was.contains_key(value) => return None,
            _ => was.keys().sorted().join(" or "),
        };
        Some((answer, former, value.clone()))
    })
}
