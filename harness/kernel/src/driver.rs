//! A kernel with some of its modules replaced. Everything else in the entry is a link.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    error::{At, Error, Result},
    external,
    install::index_modules,
    kernel::{Kernel, REPLACED},
    step::{Steps, find_program, program},
};

/// A source folder may build this in place of the driver, or beside it.
const CORE: &str = "ib_core";

/// A driver to boot in place of the kernel's own.
#[derive(Clone, Debug)]
pub struct Driver {
    /// A source folder, or a `.ko` file.
    pub(crate) path: PathBuf,
    /// The module that it must provide.
    pub(crate) module: String,
}

impl Driver {
    /// Names a source folder that builds `module`.
    pub fn source(folder: &Path, module: &str) -> Result<Self> {
        let driver = Self::at(folder, module)?;
        let has = |name| driver.path.join(name).is_file();
        if !has("Makefile") && !has("Kbuild") {
            return Err(driver.refuse(
                "is not a folder with a Makefile or Kbuild, as drivers/infiniband/sw/rxe is",
            ));
        }
        if has("drivers/infiniband/Kconfig") {
            return Err(driver.refuse("is a whole kernel: give it with --kernel"));
        }
        Ok(driver)
    }

    /// Names a `.ko` file that is `module`.
    pub fn prebuilt(file: &Path, module: &str) -> Result<Self> {
        let driver = Self::at(file, module)?;
        if !driver.path.is_file() || driver.path.extension().is_none_or(|end| end != "ko") {
            return Err(driver.refuse("is not an uncompressed .ko file"));
        }
        Ok(driver)
    }

    /// Whether a `.ko` file is named for `module`, or a source folder's makefile builds it.
    pub fn provides(path: &Path, module: &str) -> bool {
        let builds = |name| {
            fs::read_to_string(path.join(name)).is_ok_and(|text| {
                text.split_whitespace()
                    .any(|word| word.strip_suffix(".o") == Some(module))
            })
        };
        path.file_stem().is_some_and(|stem| stem == module)
            || builds("Makefile")
            || builds("Kbuild")
    }

    fn at(path: &Path, module: &str) -> Result<Self> {
        let bad = |error| Error::BadInput(format!("driver {}: {error}", path.display()));
        Ok(Self {
            path: path.canonicalize().map_err(bad)?,
            module: module.into(),
        })
    }

    fn refuse(&self, why: &str) -> Error {
        Error::BadInput(format!("driver {}: {why}", self.path.display()))
    }

    /// Fills `out` with this driver and links to the rest of `base`, and returns the release.
    pub(crate) fn install(&self, steps: &Steps, base: &Kernel, out: &Path) -> Result<String> {
        let files = match self.path.is_dir() {
            true => self.build(steps, base)?,
            false => vec![self.path.clone()],
        };
        let names = self.check(&files, base)?;

        for name in ["vmlinuz", "vmlinux", "config", "build"] {
            symlink(base.folder.join(name), out.join(name)).at(out)?;
        }
        let modules = out.join("lib/modules").join(&base.release);
        let (updates, replaced) = (modules.join("updates"), out.join(REPLACED));
        for folder in [&updates, &replaced] {
            fs::create_dir_all(folder).at(folder)?;
        }
        let mut link = program("cp");
        link.arg("-as").arg(base.modules().join("."));
        steps.run("Linking the other modules", link.arg(&modules))?;
        let arch = base.arch()?;
        let strip = find_program(&arch.tool("strip"), &arch.tool_package("binutils"))?;
        for (file, name) in files.iter().zip(names) {
            let name = format!("{name}.ko");
            let mut remove = program("find");
            remove
                .arg(&modules)
                .args(["-name", &format!("{name}*"), "-delete"]);
            steps.run_quietly("Removing the kernel's own driver", &mut remove)?;
            fs::copy(file, replaced.join(&name)).at(file)?;
            let mut strip = program(&strip);
            strip.args(["--strip-debug", "-o"]).arg(updates.join(&name));
            steps.run_quietly("Installing the driver", strip.arg(file))?;
        }
        index_modules(steps, out, &base.release)?;
        Ok(base.release.clone())
    }

    fn build(&self, steps: &Steps, base: &Kernel) -> Result<Vec<PathBuf>> {
        let tree = base.build_tree().ok_or_else(|| {
            self.refuse(
                "cannot be built, since this kernel has no build tree: add its headers, or use --driver-module",
            )
        })?;
        // The core's trace events name their header by its place in a kernel's tree.
        let place = match (
            Self::provides(&self.path, CORE),
            Self::provides(&self.path.join("core"), CORE),
        ) {
            (true, _) => "infiniband/core",
            (_, true) => "infiniband",
            _ => &self.module,
        };
        let made = external::build(steps, &self.path, (base, &tree), place);
        made.map_err(|error| self.refuse(&error.to_string()))
    }

    /// Returns the modules' names.
    fn check(&self, files: &[PathBuf], base: &Kernel) -> Result<Vec<String>> {
        let modinfo = find_program("modinfo", "kmod")?;
        let field = |file: &PathBuf, name| {
            let output = Command::new(&modinfo).args(["-F", name]).arg(file).output();
            let text = String::from_utf8_lossy(&output.at(&modinfo)?.stdout).into_owned();
            let word = text.split_whitespace().next().map(String::from);
            word.ok_or_else(|| self.refuse("is not a kernel module"))
        };
        let first = files
            .first()
            .ok_or_else(|| self.refuse("builds no module"))?;
        let names = files
            .iter()
            .map(|file| field(file, "name"))
            .collect::<Result<Vec<_>>>()?;
        if !names
            .iter()
            .any(|name| *name == self.module || name == CORE)
        {
            return Err(self.refuse(&format!(
                "is the module {}, and this --provider needs {}",
                names[0], self.module
            )));
        }
        match field(first, "vermagic")? {
            release if release == base.release => Ok(names),
            release => Err(self.refuse(&format!(
                "was built for kernel {release}, not {}",
                base.release
            ))),
        }
    }
}
