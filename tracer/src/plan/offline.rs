//! Reads a kernel's modules from files alone, with the tracer's errors.

use std::path::{Path, PathBuf};

use rdmalab_bpf::btf::Types;
use rdmatrace_kmod::{offline, stack::Stack};

use crate::error::Result;

/// Reads a kernel's types from raw BTF, or from an uncompressed image that holds some.
pub fn read_types(kernel: &Path) -> Result<Types> {
    Ok(offline::read_types(kernel)?)
}

/// Reads the core modules and `drivers`, which were built for the kernel that has `types`.
pub fn read_stack(folders: &[PathBuf], types: Types, drivers: &[String]) -> Result<Stack> {
    Ok(offline::read_stack(folders, types, drivers)?)
}
