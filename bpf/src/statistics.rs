//! The kernel's own account of the BPF programs and maps that are loaded.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    time::Duration,
};

use aya::{
    maps::{MapInfo, loaded_maps},
    programs::loaded_programs,
    sys::Stats,
};

use crate::{Error, Result};

/// A loaded program. Its runs are counted only while statistics are on.
pub struct ProgramAccount {
    pub id: u32,
    pub name: String,
    pub maps: Vec<u32>,
    pub runs: u64,
    pub time: Duration,
}

/// Makes the kernel count program runs and their time until the descriptor is closed.
pub fn enable() -> Result<OwnedFd> {
    aya::sys::enable_stats(Stats::RunTime).map_err(Error::invalid("enable BPF statistics"))
}

/// Every loaded program.
pub fn programs() -> impl Iterator<Item = ProgramAccount> {
    loaded_programs().flatten().map(|program| ProgramAccount {
        id: program.id(),
        name: String::from_utf8_lossy(program.name()).into(),
        maps: program.map_ids().ok().flatten().unwrap_or_default(),
        runs: program.run_count(),
        time: program.run_time(),
    })
}

/// The id of every map.
pub fn maps() -> impl Iterator<Item = u32> {
    loaded_maps().flatten().map(|map| map.id())
}

/// What procfs says of a descriptor of this map, which includes its size as `memlock`.
pub fn describe_map(id: u32) -> Option<String> {
    let map = MapInfo::from_id(id).ok()?.fd().ok()?;
    fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_fd().as_raw_fd())).ok()
}
