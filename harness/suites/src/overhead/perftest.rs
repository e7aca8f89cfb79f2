//! Judges our untraced cost of an operation against perftest's.

use rdmalab_protocol::{Result, Verdict, overhead::Case};

use crate::result::{CrossCheck, Unit};

const TOLERANCE: f64 = 0.10;

/// `starved` says that both of perftest's processes polled on one CPU.
pub fn cross_check(
    case: Case,
    unit: Unit,
    ours: f64,
    theirs: Result<f64, String>,
    starved: bool,
) -> CrossCheck {
    let (verdict, note) = match theirs.as_ref().map(|theirs| ours / theirs - 1.0) {
        Err(why) => (Verdict::Inconclusive, why.as_str()),
        Ok(more) if more > TOLERANCE => (Verdict::Fail, "over 10% costlier than perftest"),
        Ok(more) if more >= -TOLERANCE => (Verdict::Pass, "within 10%"),
        Ok(_) if starved => (
            Verdict::Pass,
            "cheaper: perftest's two pollers share one CPU",
        ),
        Ok(_) => (
            Verdict::Inconclusive,
            "over 10% cheaper, for no known reason",
        ),
    };
    CrossCheck {
        workload: case.to_string(),
        unit,
        ours,
        note: note.to_owned(),
        perftest: theirs.ok(),
        verdict,
    }
}
