//! Fetches kernels and compilers from Debian's archive.

mod apt;
mod mirror;
mod name;
mod releases;
mod suite;

use std::path::PathBuf;

pub use name::Name;

use crate::{error::Result, step::Steps};
use apt::Apt;
use releases::Releases;
use suite::Suite;

/// Downloads the newest release that `name` matches, with its headers if the archive has them.
pub fn kernel(steps: &Steps, name: &Name) -> Result<Vec<PathBuf>> {
    let apt = Apt::open(steps, name.suite)?;
    let releases = Releases::parse(&apt.records("^linux-")?);
    apt.download(&releases.packages(name)?)
}

/// Downloads a gcc of at least this major version, binutils, pahole and their libraries.
pub fn toolchain(steps: &Steps, gcc: u32) -> Result<Vec<PathBuf>> {
    Apt::open(steps, Suite::with_gcc(gcc))?.download_with_dependencies(&["gcc", "pahole"])
}
