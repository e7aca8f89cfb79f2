//! Makes a kernel from a distribution's packages, without installing them.

mod archive;
mod headers;
mod layout;
mod modules;
mod toolchain;
mod vmlinux;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use archive::list;
pub use modules::BOOT_MODULES;

use crate::{
    debian::{self, Name},
    error::{At, Error, Result},
    folder::make_empty,
    install::index_modules,
    step::Steps,
};
use layout::Layout;

/// Unpacks a package, or a folder of them, into `out`, and returns the kernel's release.
pub fn unpack(steps: &Steps, path: &Path, out: &Path) -> Result<String> {
    let layout = open(steps, &list(path)?, &path.display().to_string())?;
    install(steps, layout, out)
}

/// Fetches one of Debian's kernels into `out`, and returns its release.
pub fn fetch(steps: &Steps, name: &Name, out: &Path) -> Result<String> {
    let layout = open(steps, &debian::kernel(steps, name)?, &name.key())?;
    modules::remove_desktop_drivers(&layout.modules)?;
    install(steps, layout, out)
}

/// `origin` names the packages in errors.
fn open(steps: &Steps, packages: &[PathBuf], origin: &str) -> Result<Layout> {
    let root = steps.work.join("package");
    make_empty(&root)?;
    archive::extract(steps, "Unpacking the kernel", packages, &root)?;
    Layout::find(&root).map_err(|why| Error::BadInput(format!("{origin}: {why}")))
}

fn install(steps: &Steps, layout: Layout, out: &Path) -> Result<String> {
    let modules = out.join("lib/modules").join(&layout.release);
    fs::create_dir_all(&modules).at(&modules)?;
    for (from, to) in [
        (&layout.image, out.join("vmlinuz")),
        (&layout.config, out.join("config")),
        (&layout.modules, modules.clone()),
    ] {
        fs::rename(from, to).at(from)?;
    }
    // These links lead to where the headers would be installed.
    for link in ["build", "source"] {
        let _ = fs::remove_file(modules.join(link));
    }
    modules::decompress_boot_modules(steps, &modules)?;
    index_modules(steps, out, &layout.release)?;
    if let Some(tree) = &layout.headers {
        headers::install(steps, &layout.root, tree, out)?;
        std::os::unix::fs::symlink("../../../build", modules.join("build")).at(&modules)?;
    }
    vmlinux::install(steps, out)?;
    Ok(layout.release)
}
