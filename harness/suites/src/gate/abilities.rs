//! What a tracer gets right in the gate's scenarios, and whether another still does.

use std::collections::{BTreeMap, BTreeSet};

use rdmalab_protocol::{Verdict, overhead::Observation};

use super::readings::Readings;
use crate::{
    accuracy,
    result::{Ability, AbilityCheck, GateAccuracy, ScenarioScore, Share},
};

/// What a tracer gets right in each scenario.
pub(super) type Abilities = BTreeMap<String, BTreeSet<Ability>>;

pub(super) const ALL: [Ability; 3] = [Ability::Failure, Ability::Origin, Ability::Cause];

/// What the tracer got right in the scenarios in which something failed.
pub(super) fn shown(readings: Readings) -> Abilities {
    let seen = readings
        .observed
        .0
        .iter()
        .filter_map(|observation| match observation {
            Observation::Trial { tracer, seen } if tracer == readings.tracer => {
                Some((**seen).clone())
            }
            _ => None,
        });
    let scenarios = accuracy::score(seen).scenarios.into_iter();
    let tried = scenarios.filter(|score| score.tally.faults + score.events.of > 0);
    let abilities = |score: &ScenarioScore| {
        let is_whole = |ability: &Ability| {
            let Share { count, of, .. } = share(score, *ability);
            of > 0 && count == of
        };
        ALL.into_iter().filter(is_whole).collect()
    };
    tried
        .map(|score| (score.name.clone(), abilities(&score)))
        .collect()
}

fn share(score: &ScenarioScore, ability: Ability) -> Share {
    let (calls, events) = (score.tally, score.events);
    match ability {
        Ability::Failure => Share::new(calls.detected + events.count, calls.faults + events.of),
        Ability::Origin => calls.exact(),
        Ability::Cause => score.causes,
    }
}

/// There is nothing to judge if `level` holds no ability.
pub(super) fn compare(level: &Abilities, shown: &Abilities) -> Option<GateAccuracy> {
    let check = |ability| {
        let held = Vec::from_iter(level.iter().filter(|(_, had)| had.contains(&ability)));
        let those = |state| {
            let chosen = held
                .iter()
                .filter(|(name, _)| shown.get(*name).map(|has| has.contains(&ability)) == state);
            chosen.map(|(name, _)| name.to_string()).collect()
        };
        (!held.is_empty()).then(|| AbilityCheck {
            ability,
            scenarios: held.len(),
            lost: those(Some(false)),
            untried: those(None),
        })
    };
    let abilities = Vec::from_iter(ALL.into_iter().filter_map(check));
    Some(GateAccuracy {
        verdict: abilities.iter().map(AbilityCheck::verdict).max()?,
        abilities,
    })
}

impl AbilityCheck {
    /// A scenario that was not tried is no pass.
    pub fn verdict(&self) -> Verdict {
        match (self.lost.is_empty(), self.untried.is_empty()) {
            (false, _) => Verdict::Fail,
            (true, false) => Verdict::Inconclusive,
            (true, true) => Verdict::Pass,
        }
    }
}
