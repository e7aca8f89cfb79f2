//! Which of a sweep's trials comes next. This is a pure function of the journal.

use rdmalab_protocol::{
    FaultKind,
    sweep::{Case, Need, Planned},
};

use super::{entry::Role, journal::Journal};

/// The less a case takes, the sooner it comes. Bad arguments are slow, so they come after the other single faults.
fn rank(case: &Case) -> (Need, bool) {
    match case.fault {
        FaultKind::Argument => (Need::OneFault, true),
        _ => (case.need(), false),
    }
}

/// The next of `cases` to run without the tracer, and why. `is_free` says whether nobody is running a case.
pub fn untraced<'a>(
    journal: &Journal,
    cases: impl Iterator<Item = &'a Planned>,
    is_free: impl Fn(&Case) -> bool,
) -> Option<(&'a Planned, Role)> {
    let due = |planned: &'a Planned| {
        let (case, name) = (&planned.case, planned.case.to_string());
        let is_owed = case.fault == FaultKind::None
            && journal
                .controls_owed
                .get(&case.workload)
                .is_some_and(|&owed| owed > 0);
        if journal.doubted.contains_key(&name) {
            Some((planned, Role::Confirmation))
        } else if !journal.tried.contains_key(&name) {
            Some((planned, Role::First))
        } else {
            is_owed.then_some((planned, Role::Control))
        }
    };
    let all = cases
        .filter(|planned| is_free(&planned.case))
        .filter_map(due);
    all.min_by_key(|(planned, role)| (*role == Role::First, rank(&planned.case)))
}

/// The next case to repeat under the tracer.
pub fn traced(journal: &Journal) -> Option<&Planned> {
    let mut due = journal
        .cases()
        .filter(|(_, tried)| tried.is_some_and(|tried| journal.awaits_tracer(tried)));
    due.next().map(|(planned, _)| planned)
}
