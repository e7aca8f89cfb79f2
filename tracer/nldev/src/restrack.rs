//! The kernel's own resource tracking, as `rdma resource show` reads it.

use std::{collections::BTreeMap, io};

use crate::message::{self as nldev, DEVICE_INDEX, Scope, attribute, entries, number};

// From <rdma/rdma_netlink.h>.
const GET_SUMMARY: u16 = 9;
const SUMMARY: u16 = 15;
const SUMMARY_NAME: u16 = 17;
const SUMMARY_COUNT: u16 = 18;
const PID: u16 = 28;
const KERNEL_OWNER: u16 = 29;
/// The owner given to objects whose creating thread has ended, for which the kernel names none.
pub const ENDED_THREAD: u32 = 0;
/// An object's name, the command that lists its kind, and the attribute that holds the list.
pub const TRACKED: [(&str, u16, u16); 5] = [
    ("pd", 14, 46),
    ("mr", 13, 40),
    ("cq", 12, 35),
    ("qp", 10, 19),
    ("srq", 23, 88),
];

/// Counts a device's user objects of each kind, by the id of the thread that created them.
pub fn counts(device_index: u32) -> io::Result<BTreeMap<(u32, &'static str), u64>> {
    let device = [(DEVICE_INDEX, &device_index.to_ne_bytes()[..])];
    let mut counts = BTreeMap::new();
    for (kind, command, list) in TRACKED {
        nldev::ask(command, Scope::Dump, &device, |answer| {
            for one in entries(answer, list).filter(|one| attribute(one, KERNEL_OWNER).is_none()) {
                let thread = number(one, PID).unwrap_or(ENDED_THREAD);
                *counts.entry((thread, kind)).or_default() += 1;
            }
        })?;
    }
    Ok(counts)
}

/// The threads that created a device's protection domains. Listing these asks no firmware.
pub fn owners(device_index: u32) -> io::Result<Vec<u32>> {
    let (device, (_, command, list)) = (
        [(DEVICE_INDEX, &device_index.to_ne_bytes()[..])],
        TRACKED[0],
    );
    let mut threads = Vec::new();
    nldev::ask(command, Scope::Dump, &device, |answer| {
        threads.extend(entries(answer, list).filter_map(|one| number(one, PID)));
    })?;
    Ok(threads)
}

/// How many objects of each kind a device has, the kernel's own included.
pub fn totals(device_index: u32) -> io::Result<BTreeMap<String, u64>> {
    let device = [(DEVICE_INDEX, &device_index.to_ne_bytes()[..])];
    let mut totals = BTreeMap::new();
    nldev::ask(GET_SUMMARY, Scope::One, &device, |answer| {
        totals.extend(entries(answer, SUMMARY).filter_map(|entry| {
            let count = u64::from_ne_bytes(*attribute(entry, SUMMARY_COUNT)?.first_chunk()?);
            Some((nldev::text(attribute(entry, SUMMARY_NAME)?), count))
        }));
    })?;
    Ok(totals)
}

/// A QP that the kernel knows. One that was made with DEVX is not among them.
pub struct Qp {
    pub number: u32,
    /// Only a connected QP has one.
    pub peer: Option<u32>,
    /// The thread that created it, or [`ENDED_THREAD`].
    pub thread: u32,
    pub has_failed: bool,
    pub is_ready_to_send: bool,
}

/// Lists a device's QPs. The kernel asks the driver for each one's state.
pub fn qps(device_index: u32) -> io::Result<Vec<Qp>> {
    const NUMBER: u16 = 21;
    const PEER: u16 = 22;
    const STATE: u16 = 27;
    const READY_TO_SEND: u8 = 3;
    const ERROR: u8 = 6;
    let (device, (_, command, list)) = (
        [(DEVICE_INDEX, &device_index.to_ne_bytes()[..])],
        TRACKED[3],
    );
    let mut all = Vec::new();
    nldev::ask(command, Scope::Dump, &device, |answer| {
        all.extend(entries(answer, list).map(|qp| Qp {
            number: number(qp, NUMBER).unwrap_or_default(),
            peer: number(qp, PEER),
            thread: number(qp, PID).unwrap_or(ENDED_THREAD),
            is_ready_to_send: attribute(qp, STATE) == Some(&[READY_TO_SEND]),
            has_failed: attribute(qp, STATE) == Some(&[ERROR]),
        }));
    })?;
    Ok(all)
}
