//! Reads a kernel's modules from files alone, so that a plan needs neither that kernel nor its CPU.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rdmalab_bpf::btf::Types;

use super::stack::{CORE, Layout, Stack};
use crate::error::{Error, Result};

/// The start of little-endian BTF of version 1, with its types first.
const BTF_HEADER: &[u8] = b"\x9f\xeb\x01\x00\x18\0\0\0\0\0\0\0";

/// `kernel` is raw BTF, or an uncompressed kernel image that holds some.
pub fn read_types(kernel: &Path) -> Result<Types> {
    let bad = |why: &dyn std::fmt::Display| Error::BadInput(format!("{}: {why}", kernel.display()));
    let image = fs::read(kernel).map_err(|error| bad(&error))?;
    let starts = image
        .windows(BTF_HEADER.len())
        .enumerate()
        .filter(|(_, bytes)| *bytes == BTF_HEADER);
    let mut candidates =
        starts.filter_map(|(start, _)| Types::kernel_from(image[start..].to_vec()).ok());
    candidates
        .next()
        .ok_or_else(|| bad(&"no BTF in it; give vmlinux, or /sys/kernel/btf/vmlinux"))
}

/// The core modules and `drivers`. `types` are those of the kernel that they were built for.
pub fn read_stack(folders: &[PathBuf], types: Types, drivers: &[String]) -> Result<Stack> {
    let names: Vec<_> = CORE
        .iter()
        .map(|&name| name.to_owned())
        .chain(drivers.iter().cloned())
        .collect();
    let stack = Stack::read(folders, &names, Layout::default(), |_| None);
    if let Some((name, why)) = stack.unread.iter().find(|(name, _)| names.contains(name)) {
        return Err(Error::BadInput(format!(
            "cannot read the module {name}: {why}"
        )));
    }
    if let Some(name) = drivers
        .iter()
        .find(|&name| !stack.modules.iter().any(|module| *module.name == **name))
    {
        return Err(Error::BadInput(format!("{name} is not an RDMA driver")));
    }
    let core = stack
        .modules
        .iter()
        .find(|module| &*module.name == "ib_core");
    let core = core.and_then(|core| {
        types
            .module_from("ib_core", core.section_bytes(".BTF")?.to_vec())
            .ok()
    });
    let layout = core
        .as_ref()
        .and_then(Layout::read)
        .ok_or_else(|| Error::BadInput("ib_core has no BTF that fits this kernel".into()))?;
    Ok(stack.with_layout(layout))
}
