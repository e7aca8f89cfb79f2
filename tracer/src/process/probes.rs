//! Gathers a process's benign failures into a few records, with exact counts.

use rdmatrace_model::record::{Counted, Incident};

/// A process that goes on has its benign failures written this long after the first.
const HOLD_NS: u64 = 60_000_000_000;
/// With its start and its end, a healthy process then has five records.
const MOST_RECORDS: usize = 3;

#[derive(Default)]
pub(super) struct Probes {
    /// One incident of each kind.
    held: Vec<Incident>,
    /// The process's records of failures that match no signature, which leave less room for these.
    pub others: usize,
}

impl Probes {
    pub fn add(&mut self, new: Incident) {
        let is_like = |old: &&mut Incident| {
            (&old.verb, old.errno, &old.cause) == (&new.verb, new.errno, &new.cause)
        };
        match self.held.iter_mut().find(is_like) {
            Some(old) => {
                (old.count, old.last_ns) = (old.count + new.count, old.last_ns.max(new.last_ns))
            }
            None => self.held.push(new),
        }
    }

    /// Gives the records if they are due. The latest kinds have their own, since a process can have
    /// ended on one, and the first of those counts the rest.
    pub fn flush(&mut self, now_ns: u64) -> Vec<Incident> {
        let mut all = match self.held.first() {
            Some(first) if first.first_ns.saturating_add(HOLD_NS) <= now_ns => {
                std::mem::take(&mut self.held)
            }
            _ => return Vec::new(),
        };
        all.sort_by_key(|it| it.last_ns);
        let room = MOST_RECORDS.saturating_sub(self.others).max(1);
        let mut own = all.split_off(all.len().saturating_sub(room));
        let count = |Incident {
                         verb,
                         errno,
                         cause,
                         count,
                         ..
                     }| Counted {
            verb,
            errno,
            cause,
            count,
        };
        own[0].also = all.into_iter().map(count).collect();
        own
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_kinds_take_three_records_and_lose_no_call() {
        let mut probes = Probes::default();
        for turn in 0..88 {
            let fields = json!({"verb": format!("v{}", turn % 7), "errno": "EINVAL", "first_ns": turn, "last_ns": turn});
            probes.add(serde_json::from_value(fields).unwrap());
        }
        assert!(probes.flush(HOLD_NS - 1).is_empty());
        let records = probes.flush(HOLD_NS);
        let counts = records
            .iter()
            .flat_map(|it| it.also.iter().map(|it| it.count).chain([it.count]));
        assert_eq!(
            (records.len(), counts.sum::<u64>(), &*records[2].verb),
            (3, 88, "v3")
        );
        (probes.held, probes.others) = (records, 1);
        assert_eq!(probes.flush(u64::MAX).len(), 2);
    }
}
