//! Takes from a finished build what the lab keeps.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::{
    error::{At, Result},
    kbuild::Kbuild,
    step::{Steps, find_program, program},
};

/// What building an external module needs, from the source and from the objects.
const FROM_SOURCE: [&str; 5] = [
    "Makefile",
    "arch/x86/Makefile",
    "arch/x86/include",
    "include",
    "scripts",
];
const FROM_OBJECTS: [&str; 8] = [
    ".config",
    "Module.symvers",
    "arch/x86/include",
    "include",
    "scripts",
    "tools/objtool/objtool",
    "tools/bpf/resolve_btfids/resolve_btfids",
    "vmlinux",
];

/// Copies the kernel, modules and build tree to `out`, and returns the kernel's release.
pub fn install(steps: &Steps, kbuild: &Kbuild, out: &Path) -> Result<String> {
    let object = |name| kbuild.objects.join(name);
    let release_file = object("include/config/kernel.release");
    let release = fs::read_to_string(&release_file).at(&release_file)?;
    let release = release.trim();
    for (from, to) in [("arch/x86/boot/bzImage", "vmlinuz"), (".config", "config")] {
        fs::copy(object(from), out.join(to)).at(&object(from))?;
    }

    let mut make = kbuild.make();
    make.env("INSTALL_MOD_PATH", out);
    make.args(["INSTALL_MOD_STRIP=1", "DEPMOD=true", "modules_install"]);
    steps.run("Installing the modules", &mut make)?;
    let modules = out.join("lib/modules").join(release);
    // Both links lead into the work folder, which is about to go.
    for link in ["build", "source"] {
        let _ = fs::remove_file(modules.join(link));
    }
    symlink("../../../build", modules.join("build")).at(&modules)?;
    index_modules(steps, out, release)?;

    let order = fs::read_to_string(object("modules.order")).at(&object("modules.order"))?;
    let unstripped = order
        .lines()
        .map(|module| Path::new(module).with_extension("ko"));
    let tree = out.join("build");
    fs::create_dir_all(&tree).at(&tree)?;
    let copy_from = |folder| {
        let mut copy = program("cp");
        copy.current_dir(folder);
        copy.args(["-a", "--parents", "-t"]).arg(&tree);
        copy
    };
    steps.run(
        "Keeping the headers",
        copy_from(&kbuild.source).args(FROM_SOURCE),
    )?;
    steps.run(
        "Keeping the debug information",
        copy_from(&kbuild.objects)
            .args(FROM_OBJECTS)
            .args(unstripped),
    )?;
    Ok(release.into())
}

/// Writes `modules.dep` and the other indexes for the modules in `out`.
pub fn index_modules(steps: &Steps, out: &Path, release: &str) -> Result<()> {
    let mut depmod = program(find_program("depmod", "kmod")?);
    steps.run(
        "Indexing the modules",
        depmod.arg("-b").arg(out).arg(release),
    )
}
