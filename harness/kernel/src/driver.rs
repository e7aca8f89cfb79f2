//! A kernel with one of its modules replaced. Everything else in the entry is a link.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    error::{At, Error, Result},
    folder::{children, make_empty},
    install::index_modules,
    kbuild::jobs,
    kernel::{Kernel, REPLACED},
    step::{Steps, find_program, program},
};

/// What an earlier build may have left in a source folder.
const PRODUCTS: [&str; 5] = ["*.o", "*.ko", "*.mod", "*.mod.c", ".*.cmd"];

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
            fs::read_to_string(path.join(name))
                .is_ok_and(|text| text.contains(&format!(" {module}.o")))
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
        let file = match self.path.is_dir() {
            true => self.build(steps, base)?,
            false => self.path.clone(),
        };
        self.check(&file, base)?;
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
        let name = format!("{}.ko", self.module);
        let mut remove = program("find");
        remove.arg(&modules).args(["-name", &format!("{name}*")]);
        steps.run("Removing the kernel's own driver", remove.arg("-delete"))?;

        fs::copy(&file, replaced.join(&name)).at(&file)?;
        let arch = base.arch()?;
        let strip = find_program(&arch.tool("strip"), &arch.tool_package("binutils"))?;
        let mut strip = program(strip);
        strip.args(["--strip-debug", "-o"]).arg(updates.join(&name));
        steps.run("Installing the driver", strip.arg(&file))?;
        index_modules(steps, out, &base.release)?;
        Ok(base.release.clone())
    }

    /// Builds a copy of the source, so that the user's folder is not written to.
    fn build(&self, steps: &Steps, base: &Kernel) -> Result<PathBuf> {
        let tree = base.build_tree().ok_or_else(|| {
            self.refuse(
                "cannot be built, since this kernel has no build tree: add its headers, or use --driver-module",
            )
        })?;
        let copy = steps.work.join("driver");
        make_empty(&copy)?;
        let mut cp = program("cp");
        cp.arg("-RL").arg(self.path.join(".")).arg(&copy);
        steps.run("Copying the driver", &mut cp)?;
        let mut clean = program("find");
        clean.arg(&copy).args(["(", "-false"]);
        clean.args(PRODUCTS.iter().flat_map(|name| ["-o", "-name", name]));
        steps.run("Cleaning the copy", clean.args([")", "-delete"]))?;

        let mut make = program(find_program("make", "make")?);
        make.arg(jobs()).arg("-C").arg(tree);
        make.arg(format!("M={}", copy.display())).arg("modules");
        let built = steps.run("Building the driver", &mut make);
        built.map_err(|error| self.refuse(&error.to_string()))?;
        let is_module = |path: &PathBuf| path.extension().is_some_and(|end| end == "ko");
        let mut made: Vec<_> = children(&copy)?.into_iter().filter(is_module).collect();
        made.sort_by_key(|path| path.file_stem().is_none_or(|stem| *stem != *self.module));
        let first = made.into_iter().next();
        first.ok_or_else(|| self.refuse("builds no module"))
    }

    fn check(&self, file: &Path, base: &Kernel) -> Result<()> {
        let modinfo = find_program("modinfo", "kmod")?;
        let field = |name| {
            let output = Command::new(&modinfo).args(["-F", name]).arg(file).output();
            let text = String::from_utf8_lossy(&output.at(&modinfo)?.stdout).into_owned();
            let word = text.split_whitespace().next().map(String::from);
            word.ok_or_else(|| self.refuse("is not a kernel module"))
        };
        let (name, release) = (field("name")?, field("vermagic")?);
        if name != self.module {
            return Err(self.refuse(&format!(
                "is the module {name}, and this --provider needs {}",
                self.module
            )));
        }
        if release != base.release {
            return Err(self.refuse(&format!(
                "was built for kernel {release}, not {}",
                base.release
            )));
        }
        Ok(())
    }
}
