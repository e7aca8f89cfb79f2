//! The RDMA modules that are loaded now.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rdmalab_bpf::btf::Types;
use rdmatrace_kmod::{
    module::{BUILD_ID, Module},
    stack::{CORE, Layout, Stack},
};

use super::{
    NODE_RUN, built_in,
    files::{names, text},
};
use crate::error::{Error, Result};

/// A module that is loaded now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loaded {
    pub name: String,
    /// Changes when the module is loaded again, which its address may not.
    pub instance: u64,
}

fn folder(module: &str) -> PathBuf {
    Path::new("/sys/module").join(module)
}

/// Looks up a module that has finished loading.
pub fn find(name: &str) -> Option<Loaded> {
    let is_live = text(folder(name).join("initstate"))? == "live";
    let instance = fs::metadata(folder(name)).ok()?.ino();
    is_live.then(|| Loaded {
        name: name.to_owned(),
        instance,
    })
}

/// Lists every module, built in or loaded.
pub(crate) fn all() -> Vec<String> {
    names(folder(""))
}

/// Lists the modules that use this one.
pub(crate) fn holders(name: &str) -> Vec<String> {
    names(folder(name).join("holders"))
}

/// Lists the core's modules, and those that use `ib_core`.
pub fn loaded() -> Vec<Loaded> {
    loaded_from(&[])
}

/// As [`loaded`], with the folders to look in first if only a module's file can tell.
pub(crate) fn loaded_from(first: &[PathBuf]) -> Vec<Loaded> {
    let mut names = match built_in::has_core() {
        true => built_in::users(&folders(first)),
        false => holders("ib_core"),
    };
    names.extend(CORE.map(String::from));
    let mut loaded: Vec<_> = names.iter().filter_map(|name| find(name)).collect();
    loaded.sort();
    loaded.dedup();
    loaded
}

fn without_btf(name: &str) -> Error {
    Error::CannotRun(format!(
        "{name} has no BTF: use RDMA core modules built with CONFIG_DEBUG_INFO_BTF_MODULES"
    ))
}

/// Reads the layout of `struct ib_device`, or fails with the remedy.
pub fn layout(ib_core: &Types) -> Result<Layout> {
    Layout::read(ib_core).ok_or_else(|| without_btf("ib_core"))
}

/// The folders to look in: `first`, then where the running kernel's modules are installed.
pub fn folders(first: &[PathBuf]) -> Vec<PathBuf> {
    // NVIDIA's Network Operator builds the drivers in a container, and shows its files here.
    let operators = Path::new(NODE_RUN).join("mellanox/drivers/lib/modules");
    let roots = Some(operators)
        .filter(|root| root.exists())
        .into_iter()
        .chain(["/lib/modules".into()]);
    let installed = roots.map(|root: PathBuf| root.join(built_in::release()));
    first.iter().cloned().chain(installed).collect()
}

/// Reads the files of the loaded modules, looking in the folders `first` before the kernel's own.
pub fn read_stack(loaded: &[Loaded], first: &[PathBuf], layout: Layout) -> Stack {
    let folders = folders(first);
    let names: Vec<_> = loaded.iter().map(|module| module.name.clone()).collect();
    let stack = Stack::read(&folders, &names, layout, |name| {
        fs::read(folder(name).join("notes").join(BUILD_ID)).ok()
    });
    match built_in::has_core() {
        true => stack.with_built_in(built_in::read_core(&folders)),
        false => stack,
    }
}

/// As [`read_stack`], but without a layout it takes the one that the modules' code shows, if any.
pub(crate) fn read_stack_or_infer(
    loaded: &[Loaded],
    first: &[PathBuf],
    layout: Option<Layout>,
) -> Stack {
    let stack = read_stack(loaded, first, layout.clone().unwrap_or_default());
    match layout
        .is_none()
        .then(|| Layout::infer(&stack.modules))
        .flatten()
    {
        Some(inferred) => stack.with_layout(inferred),
        None => stack,
    }
}

/// Where each section of code was loaded, by index.
pub fn section_addresses(module: &Module) -> Vec<Option<u64>> {
    let address = |name: &str| {
        if module.is_built_in() {
            return built_in::text_start();
        }
        let text = text(folder(&module.name).join("sections").join(name))?;
        let address = u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()?;
        (address != 0).then_some(address)
    };
    // Initialisation code has been freed, and its addresses may be another module's by now.
    let is_resident = |name: &str| !name.starts_with(".init");
    module
        .sections
        .iter()
        .map(|s| (s.is_code && is_resident(&s.name)).then(|| address(&s.name))?)
        .collect()
}
