//! The RDMA code that is part of the running kernel, and the modules that use it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex, PoisonError},
};

use rdmatrace_kmod::{
    built_in::{self, Running, TEXT_START},
    file::{Catalogue, module_name},
    module::Module,
    stack::is_driver_file,
};

use super::files::text;

const SYMBOLS: &str = "/proc/kallsyms";

/// The running kernel's release.
pub(crate) fn release() -> String {
    text("/proc/sys/kernel/osrelease").unwrap_or_default()
}

/// Whether `ib_core` is built in. Its parameters give it a folder in sysfs, where only a loadable
/// module has a state.
pub(crate) fn has_core() -> bool {
    let folder = Path::new("/sys/module/ib_core");
    // A module has its state before it has parameters, and loses it after them.
    let has_parameters = || folder.join("parameters").exists();
    has_parameters() && !folder.join("initstate").exists() && has_parameters()
}

/// Lists the loaded drivers. The kernel does not record who uses built-in code, so each module's
/// file is read once.
pub(super) fn users(folders: &[PathBuf]) -> Vec<String> {
    static IS_DRIVER: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let mut known = IS_DRIVER.lock().unwrap_or_else(PoisonError::into_inner);
    let catalogue = LazyLock::new(|| Catalogue::of(folders));
    let loaded = text("/proc/modules").unwrap_or_default();
    let names = loaded.lines().filter_map(|line| line.split(' ').next());
    let mut names: Vec<_> = names.map(String::from).collect();
    names.retain(|name| {
        let read = || catalogue.files(name).iter().any(|it| is_driver_file(it));
        *known.entry(name.clone()).or_insert_with(read)
    });
    names
}

/// Lists the drivers that are built in too.
pub(crate) fn drivers(folders: &[PathBuf]) -> Vec<String> {
    let list = |folder: &PathBuf| text(folder.join("modules.builtin"));
    let list = folders.iter().find_map(list).unwrap_or_default();
    let is_driver =
        |path: &&str| path.contains("infiniband/hw/") || path.contains("infiniband/sw/");
    let paths = list.lines().filter(is_driver);
    paths.filter_map(|it| module_name(it.as_ref())).collect()
}

/// Reads the core from the kernel's image, in `folders` or where distributions put it.
pub(super) fn read_core(folders: &[PathBuf]) -> Result<Vec<Module>, String> {
    let mut images = built_in::images_in(folders);
    let installed = ["vmlinux", "vmlinuz"].map(|name| format!("/boot/{name}-{}", release()));
    images.extend(installed.map(PathBuf::from));
    let symbols = text(SYMBOLS).unwrap_or_default();
    let running = Running {
        symbols: &symbols,
        notes: &fs::read("/sys/kernel/notes").unwrap_or_default(),
    };
    built_in::read(&images, Some(running))
}

/// The address of the kernel's first instruction.
pub(super) fn text_start() -> Option<u64> {
    let lines = BufReader::new(File::open(SYMBOLS).ok()?).lines();
    let line =
        (lines.map_while(Result::ok)).find(|line| line.split(' ').nth(2) == Some(TEXT_START))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

/// The running kernel's major and minor version.
pub(crate) fn series() -> Option<(u32, u32)> {
    let release = release();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
