//! Reads a kernel's modules from files alone, so that a plan needs neither that kernel nor its CPU.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rdmalab_bpf::btf::Types;

use crate::{
    built_in::{self, is_core_in},
    file::Catalogue,
    stack::{CORE, Layout, Stack},
};

/// Why a kernel's files cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {source}", path.display())]
    Unreadable {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{}: no BTF in it; give vmlinux, or /sys/kernel/btf/vmlinux", .0.display())]
    NoTypes(PathBuf),
    #[error("cannot read the module {name}: {why}")]
    Module { name: String, why: String },
    #[error("{0} is not an RDMA driver")]
    NoDriver(String),
    #[error("ib_core has no BTF that fits this kernel")]
    NoLayout,
}

/// The start of little-endian BTF of version 1, with its types first.
const BTF_HEADER: &[u8] = b"\x9f\xeb\x01\x00\x18\0\0\0\0\0\0\0";

/// Reads a kernel's types from raw BTF, or from an uncompressed image that holds some.
pub fn read_types(kernel: &Path) -> Result<Types, Error> {
    let image = fs::read(kernel).map_err(|source| Error::Unreadable {
        path: kernel.into(),
        source,
    })?;
    let starts = image
        .windows(BTF_HEADER.len())
        .enumerate()
        .filter(|(_, bytes)| *bytes == BTF_HEADER);
    let mut candidates =
        starts.filter_map(|(start, _)| Types::kernel_from(image[start..].to_vec()).ok());
    candidates
        .next()
        .ok_or_else(|| Error::NoTypes(kernel.into()))
}

/// Reads the core modules and `drivers`, which were built for the kernel that has `types`.
pub fn read_stack(folders: &[PathBuf], types: Types, drivers: &[String]) -> Result<Stack, Error> {
    // A core module that is built in has no file.
    let (catalogue, has_core) = (Catalogue::of(folders), is_core_in(&types));
    let core = CORE.map(String::from).into_iter();
    let names: Vec<_> = core
        .filter(|name| !has_core || !catalogue.files(name).is_empty())
        .chain(drivers.iter().cloned())
        .collect();
    let mut stack = Stack::read(folders, &names, Layout::default(), |_| None);
    if has_core {
        stack = stack.with_built_in(built_in::read(&built_in::images_in(folders), None));
    }
    if let Some((name, why)) = stack.unread.iter().find(|(name, _)| names.contains(name)) {
        let (name, why) = (name.clone(), why.clone());
        return Err(Error::Module { name, why });
    }
    if let Some(name) = drivers
        .iter()
        .find(|&name| !stack.modules.iter().any(|module| *module.name == **name))
    {
        return Err(Error::NoDriver(name.clone()));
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
        .or(has_core.then_some(&types))
        .and_then(Layout::read)
        .or_else(|| Layout::infer(&stack.modules))
        .ok_or(Error::NoLayout)?;
    Ok(stack.with_layout(layout))
}
