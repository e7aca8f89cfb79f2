//! Tells a search for the largest inline size from a `create_qp` that fails for another reason.
//!
//! A failure is part of a search only if the same QP, with less inline data, is then created, or if
//! the thread closes in on a size that must have succeeded before.

use rdmalab_bpf::trace::records::{call, request};
use rdmatrace_model::record::Incident;
use rustc_hash::FxHashMap;

use super::benign;
use crate::verb;

/// The longest wait for the thread's next call.
const PATIENCE_NS: u64 = 500_000_000;
/// A search by halving ends long before this.
const MOST_FAILURES: usize = 64;
/// A search that doubles the size and then halves the gap ends with at least so many failures.
const FEWEST_STEPS: usize = 3;

#[derive(Default)]
struct Search {
    /// Those that no success has explained yet, with their requests.
    failures: Vec<(Incident, request)>,
    /// The last QP that was created. A binary search can end on a failure above it.
    created: Option<request>,
    until_ns: u64,
}

/// The searches that may be going on, by thread.
#[derive(Default)]
pub(super) struct Searches(FxHashMap<u32, Search>);

fn could_be_probe(incident: &Incident, asked: &request) -> bool {
    let blames_inline = incident
        .evidence
        .get("parameter")
        .is_some_and(|name| name == "max_inline_data");
    benign::may_probe_inline(asked, incident.errno)
        && (blames_inline || incident.cause == "unknown")
}

fn as_probe(incident: Incident) -> Incident {
    Incident {
        benign: true,
        cause: benign::INLINE_PROBE.into(),
        remedy: None,
        ..incident
    }
}

/// A successful call's request holds what the driver gave, which can be more inline data than was asked for.
fn explains(created: &request, failed: &request) -> bool {
    benign::inline_shrink(failed, created).is_some()
        && created.send_sge >= failed.send_sge
        && (created.recv_sge >= failed.recv_sge || failed.ignores_receives != 0)
}

/// Decides the failures that no success followed.
fn unexplained(failures: Vec<(Incident, request)>) -> impl Iterator<Item = Incident> {
    let shrinks =
        |pair: &[(Incident, request)]| benign::inline_shrink(&pair[0].1, &pair[1].1).is_some();
    let is_search = failures.len() >= FEWEST_STEPS
        && failures.windows(2).all(shrinks)
        && failures[failures.len() - 1].1.inline_data > failures[0].1.inline_data / 2;
    (failures.into_iter()).map(move |(incident, _)| {
        if is_search {
            as_probe(incident)
        } else {
            incident
        }
    })
}

impl Searches {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes any reported call, and gives the incidents that are now decided.
    pub(super) fn add(&mut self, call: &call, incident: Option<Incident>) -> Vec<Incident> {
        let (asked, until_ns) = (&call.request, call.time_ns + PATIENCE_NS);
        let Search {
            mut failures,
            created,
            ..
        } = self.0.remove(&call.tid).unwrap_or_default();
        let mut decided = Vec::new();
        let mut goes_on = |failures, created| {
            self.0.insert(
                call.tid,
                Search {
                    failures,
                    created,
                    until_ns,
                },
            )
        };
        match incident {
            Some(incident)
                if could_be_probe(&incident, asked) && failures.len() < MOST_FAILURES =>
            {
                if created.is_some_and(|created| explains(&created, asked)) {
                    decided.push(as_probe(incident));
                } else {
                    failures.push((incident, *asked));
                }
                goes_on(failures, created);
            }
            None if call.result == 0
                && verb::of(&call.command) == Some("create_qp")
                && !(failures.is_empty() && created.is_none()) =>
            {
                let decide = |(incident, failed)| {
                    if explains(asked, &failed) {
                        as_probe(incident)
                    } else {
                        incident
                    }
                };
                decided.extend(failures.into_iter().map(decide));
                goes_on(Vec::new(), Some(*asked));
            }
            // A search destroys each QP that it gets.
            None if failures.is_empty() && created.is_some() => drop(goes_on(failures, created)),
            other => decided.extend(unexplained(failures).chain(other)),
        }
        decided
    }

    /// Gives the failures that no success followed in time.
    pub(super) fn expire(&mut self, now_ns: u64) -> Vec<Incident> {
        let over = self.0.extract_if(|_, search| search.until_ns <= now_ns);
        over.flat_map(|(_, search)| unexplained(search.failures))
            .collect()
    }
}
