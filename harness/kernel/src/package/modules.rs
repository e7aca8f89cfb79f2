//! Prepares a distribution's modules for a guest.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use crate::{
    error::{At, Result},
    folder::files,
    step::{Steps, find_program, program},
};

/// The modules that a guest loads from its initramfs, to reach the host's files.
pub const BOOT_MODULES: [&str; 5] = [
    "virtio_pci",
    "virtio_console",
    "9pnet_virtio",
    "9p",
    "overlay",
];

/// Drivers for hardware that no guest has. Indexing and hashing them would take half the time.
const DESKTOP_DRIVERS: [&str; 16] = [
    "drivers/bluetooth",
    "drivers/comedi",
    "drivers/gpu",
    "drivers/hid",
    "drivers/iio",
    "drivers/input",
    "drivers/isdn",
    "drivers/media",
    "drivers/net/can",
    "drivers/net/usb",
    "drivers/net/wireless",
    "drivers/platform",
    "drivers/staging",
    "drivers/usb",
    "net/mac80211",
    "sound",
];

/// Deletes the drivers for graphics, sound, radios and the like.
pub fn remove_desktop_drivers(modules: &Path) -> Result<()> {
    let folders = DESKTOP_DRIVERS.map(|name| modules.join("kernel").join(name));
    let mut present = folders.iter().filter(|folder| folder.is_dir());
    present.try_for_each(|folder| fs::remove_dir_all(folder).at(folder))
}

/// Decompresses the boot modules and what they need if they are `.zst`, which busybox cannot read.
pub fn decompress_boot_modules(steps: &Steps, modules: &Path) -> Result<()> {
    let mut compressed: BTreeMap<_, _> = files(modules)?
        .into_iter()
        .filter_map(|path| {
            let name = path.file_name()?.to_str()?.strip_suffix(".ko.zst")?;
            Some((name.replace('-', "_"), path))
        })
        .collect();
    let mut wanted = BOOT_MODULES.map(String::from).to_vec();
    while let Some(name) = wanted.pop() {
        let Some(path) = compressed.remove(&name) else {
            continue;
        };
        let mut zstd = program(find_program("zstd", "zstd")?);
        zstd.args(["-dqf", "--rm"]).arg(&path);
        steps.run_quietly("Decompressing a module", &mut zstd)?;
        let modinfo = find_program("modinfo", "kmod")?;
        let mut depends = Command::new(&modinfo);
        depends.args(["-F", "depends"]).arg(path.with_extension(""));
        let output = depends.output().at(&modinfo)?;
        let needs = String::from_utf8_lossy(&output.stdout).replace('-', "_");
        wanted.extend(needs.trim().split(',').map(String::from));
    }
    Ok(())
}
