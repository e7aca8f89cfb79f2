//! Groups findings by the bug behind them, and ranks the groups.

use itertools::Itertools;
use rdmalab_protocol::{
    kernel_log::{self, Kind},
    sweep::Need,
};
use rdmatrace_model::symbol::plain_name;

use crate::result::{Defect, sweep::Finding};

/// The findings of one defect.
pub struct Group<'a> {
    /// Each with its index among all findings. The first has the smallest fault.
    members: Vec<(usize, &'a Finding)>,
}

/// Where a defect is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Real,
    /// It shows only when a whole function is skipped.
    PossibleArtefact,
    Waived,
}

impl<'a> Group<'a> {
    /// The finding with the smallest fault.
    pub fn lead(&self) -> &'a Finding {
        self.members[0].1
    }

    /// The findings after the lead.
    pub fn others(&self) -> impl Iterator<Item = &'a Finding> {
        self.members[1..].iter().map(|member| member.1)
    }

    /// Where it is listed.
    pub fn standing(&self) -> Standing {
        standing(self.lead())
    }

    /// Whether any of its findings fails the verdict.
    pub fn fails(&self, strict: bool) -> bool {
        self.members
            .iter()
            .any(|(_, finding)| finding.fails(strict))
    }

    /// How many cases show it, each counted once.
    pub fn cases(&self) -> usize {
        let names = |(_, found): &(_, &Finding)| {
            [vec![found.case.to_string()], found.duplicates.clone()].concat()
        };
        self.members.iter().flat_map(names).unique().count()
    }
}

fn standing(finding: &Finding) -> Standing {
    match finding.waived {
        Some(_) => Standing::Waived,
        None if finding.real => Standing::Real,
        None => Standing::PossibleArtefact,
    }
}

/// Real defects come first, by what they take, and then by how grave they are.
fn rank(finding: &Finding) -> (Standing, Need, Kind) {
    (standing(finding), finding.case.need(), finding.kind)
}

/// The groups, in order of rank.
pub fn group(findings: &[Finding]) -> Vec<Group<'_>> {
    let mut groups = Vec::<Group>::new();
    for (index, finding) in findings
        .iter()
        .enumerate()
        .sorted_by_key(|(_, finding)| rank(finding))
    {
        let is_related = |group: &Group| {
            group
                .members
                .iter()
                .any(|(_, known)| is_one_defect(known, finding))
        };
        let related = Vec::from_iter(groups.iter().positions(is_related));
        let Some((&first, rest)) = related.split_first() else {
            groups.push(Group {
                members: vec![(index, finding)],
            });
            continue;
        };
        // Exhausted memory takes many error paths at once, so it does not show two defects to be one.
        for &other in rest.iter().rev().filter(|_| !is_exhaustion(finding)) {
            let joined = groups.remove(other);
            groups[first].members.extend(joined.members);
        }
        groups[first].members.push((index, finding));
    }
    groups
}

/// The groups, as `result.json` has them.
pub fn list(findings: &[Finding]) -> Vec<Defect> {
    let defect = |group: Group| {
        let lead = group.lead();
        Defect {
            kind: lead.kind,
            title: lead.headline(),
            needs: lead.case.need(),
            scenario: lead.scenario.clone(),
            findings: group.members.iter().map(|member| member.0).collect(),
            waived: lead.waived.clone(),
        }
    };
    group(findings).into_iter().map(defect).collect()
}

fn is_exhaustion(finding: &Finding) -> bool {
    finding.case.need() == Need::ExhaustedMemory
}

/// `known` ranks no lower than `found`.
fn is_one_defect(known: &Finding, found: &Finding) -> bool {
    if standing(known) != standing(found) {
        return false;
    }
    // One fault takes one error path, however many things that leaves wrong. A case with no injected
    // fault does many things, any of which may be wrong.
    let shows_both = |one: &Finding, other: &Finding| {
        one.case.site.is_some() && !is_exhaustion(one) && other.has(&one.case)
    };
    // Damage to memory seldom shows in the same way twice.
    let is_damage =
        |one: &Finding| matches!(one.kind, Kind::Crash | Kind::Corruption) && one.place.is_some();
    if shows_both(known, found)
        || shows_both(found, known)
        || (is_damage(known) && is_damage(found) && known.place == found.place)
    {
        return true;
    } else if known.kind != found.kind {
        return false;
    }
    let (says_same, has_same_site) = (
        known.what == found.what,
        known.site.is_some() && known.site == found.site,
    );
    let has_same_verb = known.verb.is_some() && known.verb == found.verb;
    match (known.kind, &known.place) {
        // Each workload says in its own words that a change under traffic has left the device broken.
        (Kind::Corruption, None)
            if known.case.fault.is_under_traffic() && found.place.is_none() =>
        {
            known.case.fault == found.case.fault
        }
        (Kind::Changed, _) => says_same && (has_same_site || known.verb == found.verb),
        // Each fault under the call whose error is dropped has an origin of its own.
        (Kind::Swallowed, _) => has_same_site || has_same_verb,
        // Memory that the core loses is placed at whichever caller the driver has on the stack.
        (Kind::Leak, Some(_))
            if says_same
                && has_same_site
                && culprit(known).is_some()
                && culprit(known) == culprit(found) =>
        {
            true
        }
        _ if !says_same || known.place != found.place => false,
        _ if is_exhaustion(found) => known.case.need() != Need::NoInjection,
        (Kind::Leak, Some(_)) => culprit(known) == culprit(found),
        // A warning away from the fault, as when a device closes, only says that something was left over.
        (Kind::Warning, Some(place)) if !found.chain.contains(place) => {
            has_same_site || has_same_verb
        }
        (_, Some(_)) => true,
        (_, None) => has_same_site,
    }
}

/// The innermost function that both got the leaked memory and saw the fault. It should have freed
/// the memory, so one helper's memory that two callers forget is two defects.
fn culprit(leak: &Finding) -> Option<&str> {
    let holders = Vec::from_iter(
        leak.text
            .lines()
            .filter_map(kernel_log::frame)
            .map(|frame| plain_name(frame.symbol)),
    );
    leak.chain
        .iter()
        .map(String::as_str)
        .find(|function| holders.contains(function))
}
