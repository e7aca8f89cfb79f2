//! What all the inputs together say of a failure's surroundings.

use std::collections::BTreeSet;

use crate::{Details, Failure, Kind, pattern::pattern, recognise::request, recogniser::Recogniser};

/// Each driver, with the ways in which its devices, modules and libraries are named.
const DRIVERS: [(&str, &[&str]); 13] = [
    ("mlx5", &["mlx5"]),
    ("mlx4", &["mlx4"]),
    ("efa", &["efa", "rdmap"]),
    ("bnxt_re", &["bnxt"]),
    ("irdma", &["irdma", "i40iw"]),
    ("rxe", &["rxe", "rdma_rxe"]),
    ("siw", &["siw"]),
    ("qedr", &["qedr"]),
    ("hns", &["hns"]),
    ("erdma", &["erdma"]),
    ("ionic", &["ionic"]),
    ("hfi1", &["hfi1"]),
    ("cxgb4", &["cxgb4", "iw_cxgb4"]),
];

/// The driver that a line in lower case names.
pub fn driver_in(lower: &str) -> Option<&'static str> {
    // Libraries name their own files and functions after mlx5, and run them on any device.
    let name = pattern!(
        r"\b(mlx[45])(?:_(?:bond_)?\d|_core|_ib\b|dv_devx|: )|",
        r"\b(efa|bnxt|irdma|i40iw|rdma_rxe|rxe|siw|qedr|hns|erdma|ionic|hfi1|iw_cxgb4|cxgb4)(?:\b|_|\d)|\b(rdmap)\d"
    )
    .group(lower)?;
    DRIVERS
        .iter()
        .find(|(_, names)| names.contains(&name))
        .map(|(driver, _)| *driver)
}

/// The evidence of every file.
#[derive(Default)]
pub struct Ticket {
    details: Details,
    pub drivers: BTreeSet<&'static str>,
    clues: Vec<&'static Recogniser>,
}

impl Ticket {
    pub fn add_clue(&mut self, rule: &'static Recogniser) {
        if rule.causes().next().is_some()
            && !self.clues.iter().any(|known| std::ptr::eq(*known, rule))
        {
            self.clues.push(rule);
        }
    }

    /// Takes what a file says that holds for a whole job. A GID holds for one rank only.
    pub fn add_details(&mut self, details: &Details) {
        self.details.fill_from(details, |key| {
            matches!(key, "limit_bytes" | "memory" | "link_layer")
        });
    }

    pub fn apply(&self, failure: &mut Failure) {
        if failure.trace.is_none() && failure.kind == Kind::Call {
            let verb = failure.symptom.verb.as_deref();
            failure
                .details
                .fill_from(&self.details, |key| request::concerns(key, verb));
        }
        let sole = self.drivers.first().filter(|_| self.drivers.len() == 1);
        failure.driver = failure.driver.or(sole.copied());
        failure.clues.clone_from(&self.clues);
    }
}
