//! Turns extracted headers into a tree that builds modules on this machine, wherever it is moved.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::toolchain;
use crate::{
    arch::Arch,
    error::{At, Error, Result},
    folder::{children, make_empty, write_script},
    step::{Steps, find_program, program},
};

const TRIAL_MODULE: &str = "#include <linux/module.h>\n\
    static int start(void) { return 0; }\n\
    module_init(start);\n\
    MODULE_LICENSE(\"GPL\");\n";

/// Moves the headers in `root` to `out/headers`, and links `out/build` to their folder `tree`.
pub fn install(steps: &Steps, root: &Path, tree: &Path, out: &Path) -> Result<()> {
    let kept = out.join("headers");
    fs::create_dir_all(kept.join("usr/lib")).at(&kept)?;
    // The packages' links are relative, so their files keep their places.
    let mut folders = children(&root.join("usr/lib")).unwrap_or_default();
    folders.retain(|folder| {
        let name = folder.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with("linux-kbuild-") && !folder.is_symlink()
    });
    folders.push(root.join("usr/src"));
    for folder in folders {
        let place = kept.join(folder.strip_prefix(root).unwrap_or(&folder));
        fs::rename(&folder, place).at(&folder)?;
    }
    let build = out.join("build");
    symlink(Path::new("headers").join(tree), &build).at(&build)?;
    let config = fs::read_to_string(out.join("config")).unwrap_or_default();
    let arch = Arch::of_config(&config);
    relocate_makefile(&kept, tree, arch)?;

    let Some(gcc) = gcc_major(&config) else {
        return Ok(());
    };
    add_compiler_names(&kept, gcc, arch)?;
    if build_a_module(steps, &build).is_ok() {
        return Ok(());
    }
    if Arch::HOST != Arch::Amd64 {
        eprintln!(
            "This machine's tools cannot build modules for this kernel, which needs gcc {gcc}"
        );
        return Ok(());
    }
    eprintln!("This machine's tools cannot build modules for this kernel, so Debian's are added");
    toolchain::install(steps, gcc, arch, &kept).map_err(|error| {
        Error::CannotRun(format!(
            "{error}\nThese headers need gcc {gcc} and its C library. A folder of packages \
             without the headers boots without them"
        ))
    })?;
    // The kernel boots all the same.
    if let Err(error) = build_a_module(steps, &build) {
        eprintln!("Modules may not build for this kernel: {error}");
    }
    Ok(())
}

/// Makes the tree's Makefile find the other headers and the tools from its own place.
fn relocate_makefile(kept: &Path, tree: &Path, arch: Arch) -> Result<()> {
    let path = kept.join(tree).join("Makefile");
    let original = fs::read_to_string(&path).at(&path)?;
    let up: PathBuf = tree.components().map(|_| "..").collect();
    let kbuild_arch = match arch {
        Arch::Amd64 => "x86",
        Arch::Arm64 => "arm64",
    };
    let cross = match arch.tool("") {
        prefix if prefix.is_empty() => prefix,
        prefix => format!("export ARCH := {kbuild_arch}\nexport CROSS_COMPILE := {prefix}\n"),
    };
    let text = format!(
        "rdmalab_root := $(realpath $(dir $(lastword $(MAKEFILE_LIST))){})\n\
         export PATH := $(rdmalab_root)/{}/usr/bin:$(PATH):$(rdmalab_root)/bin\n{cross}{}",
        up.display(),
        toolchain::FOLDER,
        original.replace("/usr/src/", "$(rdmalab_root)/usr/src/")
    );
    // Ubuntu's is a link to a file that the flavours share.
    fs::remove_file(&path).at(&path)?;
    fs::write(&path, text).at(&path)
}

fn gcc_major(config: &str) -> Option<u32> {
    let mut lines = config.lines();
    let version = lines.find_map(|line| line.strip_prefix("CONFIG_GCC_VERSION="))?;
    Some(version.parse::<u32>().ok()? / 10_000).filter(|major| *major > 0)
}

/// Headers call their compiler by its version. Where it is missing, the default gcc answers.
fn add_compiler_names(kept: &Path, gcc: u32, arch: Arch) -> Result<()> {
    let bin = kept.join("bin");
    fs::create_dir_all(&bin).at(&bin)?;
    let names = [
        format!("gcc-{gcc}"),
        format!("{}-linux-gnu-gcc-{gcc}", arch.machine()),
    ];
    let body = format!("exec {} \"$@\"\n", arch.tool("gcc"));
    let mut scripts = names.iter().map(|name| bin.join(name));
    scripts.try_for_each(|script| write_script(&script, &body))
}

fn build_a_module(steps: &Steps, tree: &Path) -> Result<()> {
    let folder = steps.work.join("trial");
    make_empty(&folder)?;
    for (name, text) in [("Kbuild", "obj-m := trial.o\n"), ("trial.c", TRIAL_MODULE)] {
        fs::write(folder.join(name), text).at(&folder)?;
    }
    let mut make = program(find_program("make", "make")?);
    make.arg("-C").arg(tree);
    make.arg(format!("M={}", folder.display()));
    make.args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]);
    steps.run("Trying the headers", &mut make)
}
