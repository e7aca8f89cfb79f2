//! Reports an event at once, and its repeats once a second, with exact counts.

use std::{net::IpAddr, sync::Arc};

use rdmatrace_model::record::Event;
use rustc_hash::FxHashMap;

const PERIOD_NS: u64 = 1_000_000_000;
/// Beyond so many, an event is reported and not remembered.
const MOST_KINDS: usize = 1024;

/// What two events must share to be folded.
type Kind = (String, Option<Arc<str>>, [Option<u32>; 3], Option<IpAddr>);

/// For each kind, the repeats since its last record, and when they are due.
#[derive(Default)]
pub(crate) struct Folder(FxHashMap<Kind, (Option<Event>, u64)>);

impl Folder {
    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the event back unless it repeats another.
    pub(crate) fn add(&mut self, event: Event) -> Option<Event> {
        let kind = (
            format!("{} {}", event.name(), event.cause),
            event.device.clone(),
            [event.port, event.pid, event.qp_num],
            event.peer,
        );
        let has_room = self.0.len() < MOST_KINDS;
        match self.0.get_mut(&kind) {
            Some((Some(held), _)) => {
                (held.count, held.last_ns) = (held.count + event.count, event.last_ns)
            }
            Some((held, _)) => *held = Some(event),
            None => {
                self.0
                    .extend(has_room.then_some((kind, (None, event.first_ns + PERIOD_NS))));
                return Some(event);
            }
        }
        None
    }

    /// Gives the repeats that are due. `u64::MAX` gives all.
    pub(crate) fn flush(&mut self, now_ns: u64) -> Vec<Event> {
        let mut due = Vec::new();
        self.0.retain(|_, (held, due_ns)| {
            let is_repeating = held.is_some();
            if *due_ns > now_ns {
                return true;
            }
            due.extend(held.take());
            *due_ns = now_ns.saturating_add(PERIOD_NS);
            is_repeating
        });
        due.sort_by_key(|event| event.first_ns);
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_is_counted_exactly_in_bounded_room() {
        let (mut folder, mut counts) = (Folder::default(), Vec::new());
        for turn in 0..30_000 {
            let event = Event {
                qp_num: Some(turn % 3000),
                count: 1,
                first_ns: turn.into(),
                ..Event::default()
            };
            counts.extend(folder.add(event).map(|event| event.count));
        }
        assert_eq!(folder.0.len(), MOST_KINDS);
        assert!(folder.flush(PERIOD_NS - 1).is_empty());
        counts.extend(folder.flush(u64::MAX).iter().map(|event| event.count));
        assert_eq!(counts.iter().sum::<u64>(), 30_000);
        assert_eq!(
            counts.iter().filter(|&&count| count == 9).count(),
            MOST_KINDS
        );
    }
}
