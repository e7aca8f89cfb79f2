//! The causes that a failure could have, best first.

use rdmatrace_model::cause::{self, Cause};
use serde::Serialize;

use crate::{Bundle, Failure, Standing, evidence};

/// Among causes that the input cannot tell apart, the commoner go first. The order is a judgement
/// from public reports, not a measurement.
const COMMONEST: [&str; 12] = [
    "memlock_limit",
    "silent_neighbour",
    "empty_gid_slot",
    "device_limit",
    "read_only_buffer",
    "inaccessible_buffer",
    "peer_gid_empty",
    "device_permissions",
    "no_route",
    "missing_grh",
    "gid_family_mismatch",
    "hole_in_buffer",
];

/// One possible cause of a failure.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub cause: &'static str,
    pub standing: Standing,
    /// What in the input decided its standing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// What tells it from the others.
    pub check: &'static str,
    pub remedy: &'static str,
}

impl Candidate {
    fn new(cause: &Cause, standing: Standing, why: Option<String>) -> Self {
        Self {
            cause: cause.name,
            standing,
            why,
            check: cause.confirm,
            remedy: cause.remedy,
        }
    }
}

fn can_give(cause: &Cause, failure: &Failure) -> bool {
    let symptom = &failure.symptom;
    if let Some(report) = symptom.report() {
        return cause.shows_in.contains(&report);
    }
    let is_its_errno = symptom
        .errno
        .is_none_or(|errno| cause.errnos.contains(&errno.0));
    let is_its_verb = failure
        .plain_verb()
        .is_none_or(|verb| cause.shows_in.contains(&verb));
    !cause.errnos.is_empty() && is_its_errno && is_its_verb
}

/// Ranks a failure's possible causes, best first. At least one of them is not ruled out.
pub fn candidates(failure: &Failure, bundle: Option<&Bundle>) -> Vec<Candidate> {
    let named = |name: &str, standing, why: Option<&str>| {
        let cause = cause::all()
            .find(|cause| cause.name == name)
            .expect("the table has it");
        Candidate::new(cause, standing, why.map(String::from))
    };
    let refused =
        failure.details.number("syndrome").is_some() && failure.symptom.report().is_none();
    match &failure.trace {
        Some(trace) if trace.cause.is_some() => {
            return Vec::from_iter(trace.cause.map(|name| {
                named(
                    name,
                    Standing::Proven,
                    Some("the tracer captured the deciding values"),
                )
            }));
        }
        _ if refused => {
            return vec![named(
                "firmware_refused",
                Standing::Proven,
                Some("the firmware gave a syndrome"),
            )];
        }
        Some(_) => {
            return vec![named(
                "driver_error",
                Standing::Likely,
                Some("the tracer found no sign of a known cause"),
            )];
        }
        None => {}
    }
    let fitting = cause::all()
        .filter(|cause| can_give(cause, failure) || evidence::firmware_could(cause, failure));
    let mut all: Vec<_> = fitting
        .map(|cause| match evidence::weigh(cause.name, failure, bundle) {
            Some((standing, why)) => Candidate::new(cause, standing, Some(why)),
            None => Candidate::new(cause, Standing::Possible, None),
        })
        .collect();
    if all
        .iter()
        .all(|candidate| candidate.standing > Standing::Possible)
    {
        all.push(named(
            "driver_error",
            Standing::Possible,
            Some("no known cause fits"),
        ));
    }
    let rarity = |name| {
        COMMONEST
            .iter()
            .position(|common| *common == name)
            .unwrap_or(COMMONEST.len())
    };
    all.sort_by_key(|candidate| (candidate.standing, rarity(candidate.cause)));
    all
}
