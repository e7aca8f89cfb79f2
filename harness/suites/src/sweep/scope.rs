//! Makes a sweep's plan from its surveys, within what the user asked for and the target can do.

use std::collections::BTreeMap;

use rdmalab_protocol::{
    FaultKind,
    sweep::{COMMAND, Case, EXIT, PLAINEST, Plan, Planned, Reach},
};

use super::{
    changes::Changes,
    entry::Identity,
    journal::Journal,
    planning::{Planner, add_reserve},
    sweeper::Sweeper,
};

/// Each workload of the sweep with no fault.
pub(super) fn controls(scope: &Identity) -> Vec<Planned> {
    let control = |name: &String| {
        Case {
            command: scope.command.clone(),
            ..Case::control(name)
        }
        .into()
    };
    scope.workloads.iter().map(control).collect()
}

/// `reaches` has the survey of each workload that works without a fault.
pub(super) fn plan(
    sweeper: &Sweeper,
    journal: &Journal,
    changes: Option<&Changes>,
    mut reaches: BTreeMap<String, Reach>,
) -> Plan {
    let (scope, mut plan, mut surveys) = (&journal.start.identity, Plan::default(), Vec::new());
    for control in controls(scope) {
        let (name, tried) = (&control.case.workload, journal.of(&control.case));
        let lack = tried.and_then(|tried| tried.outcome.lacks.as_ref());
        match (reaches.remove(name), lack) {
            (Some(reach), _) => surveys.push((name.clone(), reach)),
            (_, Some(lack)) => plan.inapplicable.push(format!("{name}: {lack}")),
            _ => (plan.skipped).push(format!("every fault in {name}, which fails without one")),
        }
        plan.cases.push(control);
    }
    for fault in [FaultKind::Allocation, FaultKind::Function]
        .into_iter()
        .filter(|fault| scope.kinds.has(fault))
    {
        let why = sweeper.refusal(fault);
        (plan.skipped).extend(why.map(|why| format!("every {fault} fault: {why}")));
    }
    for fault in FaultKind::SWEPT_UNDER_TRAFFIC
        .into_iter()
        .chain(FaultKind::OF_LIFECYCLE)
        .filter(|&fault| scope.kinds.has(Case::new(PLAINEST, fault).kind()))
    {
        let why = sweeper.refusal(fault);
        (plan.inapplicable).extend(why.map(|why| format!("{fault}: {why}")));
    }
    let planner = Planner {
        errnos: (sweeper.abilities.functions.as_ref().ok()).map(|(_, errnos)| errnos),
        core: scope.core,
        focus: (scope.sites.iter().chain(scope.changed.iter().flatten()))
            .map(String::as_str)
            .collect(),
    };
    planner.extend(&mut plan, &surveys);
    let is_own = scope.workloads == [COMMAND];
    for (fault, lack) in [
        (
            FaultKind::Copy,
            "this kernel has no copy that can be made to fail",
        ),
        (FaultKind::Argument, "this kernel has no seccomp filters"),
    ] {
        let is_absent = !plan.cases.iter().any(|planned| planned.case.fault == fault);
        let is_due = scope.kinds.has(fault)
            && !surveys.is_empty()
            && scope.workloads != [EXIT]
            && !(is_own && fault == FaultKind::Argument);
        plan.inapplicable
            .extend((is_absent && is_due).then(|| format!("{fault}: {lack}")));
    }
    plan.cases.retain(|Planned { case, chain, .. }| {
        let is_wanted = scope.sites.is_empty() || chain.iter().any(|f| scope.sites.contains(f));
        ((is_wanted && scope.kinds.has(case.kind())) || case.fault == FaultKind::None)
            && sweeper.refusal(case.fault).is_none()
    });
    plan.cases
        .iter_mut()
        .for_each(|planned| planned.case.command.clone_from(&scope.command));
    changes.inspect(|changes| changes.narrow(&mut plan, &surveys));
    add_reserve(&mut plan, &surveys, |fault| {
        sweeper.refusal(fault).is_none()
    });
    plan
}
