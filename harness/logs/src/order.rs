//! Which failure came first, and how that is known.

use std::cmp::Ordering;

use crate::{Order, Place, tally::Group};

pub fn compare(a: &Place, b: &Place) -> (Option<Ordering>, Order) {
    let is_one_file = a.file_number == b.file_number;
    match a
        .time
        .zip(b.time)
        .and_then(|(a, b)| a.compare(b, is_one_file))
    {
        Some(ordering) => (Some(ordering), Order::Timestamps),
        None if is_one_file => (Some(a.line.cmp(&b.line)), Order::Lines),
        None => (None, Order::Unknown),
    }
}

/// Where time does not tell, what could have caused the others goes first: a peer's retries run out
/// after the failure that stopped this side from answering.
fn lateness(group: &Group) -> u8 {
    let symptom = &group.failure.symptom;
    match (symptom.wc_status, symptom.event, symptom.verb.as_deref()) {
        (Some("RETRY_EXC_ERR"), ..) => 3,
        (Some(status), ..) if status.starts_with("REM_") => 2,
        (.., Some(verb)) if verb.contains("destroy_") || verb.starts_with("dealloc_") => 4,
        (Some(_), ..) => 1,
        _ => 0,
    }
}

/// Some pairs cannot be compared, so this takes each time a group that no other is known to precede.
pub fn sort(mut left: Vec<Group>) -> (Vec<Group>, Order) {
    let mut sorted: Vec<Group> = Vec::new();
    while let Some(weight) = left.iter().map(|group| group.weight).min() {
        let peers = || {
            left.iter()
                .enumerate()
                .filter(|(_, group)| group.weight == weight)
        };
        let is_preceded = |group: &Group| {
            peers().any(|(_, other)| {
                compare(&other.failure.first, &group.failure.first).0 == Some(Ordering::Less)
            })
        };
        let next = peers()
            .min_by_key(|(_, group)| (is_preceded(group), group.is_background, lateness(group)));
        sorted.push(left.remove(next.map_or(0, |(index, _)| index)));
    }
    let order = sorted.split_first().map(|(first, rest)| {
        let peers = rest.iter().filter(|group| group.weight == first.weight);
        let between =
            peers.map(
                |group| match compare(&first.failure.first, &group.failure.first) {
                    // One of its other reports could have been earlier still.
                    _ if group.order == Order::Unknown => Order::Unknown,
                    (_, basis) => basis,
                },
            );
        between.fold(first.order, Order::max)
    });
    (sorted, order.unwrap_or_default())
}
