//! Reads a kernel's modules from files alone, with the tracer's errors.

use std::path::{Path, PathBuf};

use rdmalab_bpf::btf::Types;
use rdmatrace_kmod::{offline, stack::Stack};

use crate::error::Result;

/// `kernel` is raw BTF, or an uncompressed kernel image that holds some.
pub fn read_types(kernel: &Path) -> Result<Types> {
    Ok(offline::read_types(kernel)?)
}

/// The core modules and `drivers`. `types` are those of the kernel that they were built for.
pub fn read_stack(folders: &[PathBuf], types: Types, drivers: &[String]) -> Result<Stack> {
    Ok(offline::read_stack(folders, types, drivers)?)
}
