//! The kernel's own resource tracking, as `rdma resource show` reads it.

use std::{collections::BTreeMap, io};

use crate::message::{self as nldev, DEVICE_INDEX, Scope, attribute, entries};

// From <rdma/rdma_netlink.h>.
const GET_SUMMARY: u16 = 9;
const SUMMARY: u16 = 15;
const SUMMARY_NAME: u16 = 17;
const SUMMARY_COUNT: u16 = 18;
const PID: u16 = 28;
/// An object's name, the command that lists its kind, and the attribute that holds the list.
pub const TRACKED: [(&str, u16, u16); 5] = [
    ("pd", 14, 46),
    ("mr", 13, 40),
    ("cq", 12, 35),
    ("qp", 10, 19),
    ("srq", 23, 88),
];

/// How many objects of each kind each process has on a device.
pub fn counts(device_index: u32) -> io::Result<BTreeMap<(u32, &'static str), u64>> {
    let device = [(DEVICE_INDEX, &device_index.to_ne_bytes()[..])];
    let mut counts = BTreeMap::new();
    for (kind, command, list) in TRACKED {
        nldev::ask(command, Scope::Dump, &device, |answer| {
            let pids = entries(answer, list).filter_map(|one| attribute(one, PID)?.first_chunk());
            for pid in pids {
                *counts.entry((u32::from_ne_bytes(*pid), kind)).or_default() += 1;
            }
        })?;
    }
    Ok(counts)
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
