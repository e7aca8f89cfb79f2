//! Builds the lab's config from source.

use std::{env, fs, path::Path};

use crate::{
    error::{At, Error, Result},
    flavour::Flavour,
    folder::{children, make_empty},
    install,
    kbuild::{Kbuild, jobs},
    source::is_source_tree,
    step::{Steps, find_program, program},
};

/// Programs, with their Debian packages.
const TOOLS: [(&str, &str); 7] = [
    ("make", "make"),
    ("gcc", "gcc"),
    ("flex", "flex"),
    ("bison", "bison"),
    ("bc", "bc"),
    ("pahole", "dwarves"),
    ("depmod", "kmod"),
];

/// About how many lines a whole build of 6.12 prints.
const BUILD_LINES: u64 = 1860;

/// Unpacks a source tarball, builds it into `out`, and returns the kernel's release.
pub fn tarball(steps: &Steps, tarball: &Path, flavour: Flavour, out: &Path) -> Result<String> {
    let unpacked = steps.work.join("source");
    if !unpacked.exists() {
        let unpacking = steps.work.join("unpacking");
        make_empty(&unpacking)?;
        let mut tar = program("tar");
        tar.args(["--no-same-owner", "-xf"]).arg(tarball);
        steps
            .run("Unpacking the source", tar.arg("-C").arg(&unpacking))
            .map_err(|error| Error::BadInput(format!("{}: {error}", tarball.display())))?;
        fs::rename(&unpacking, &unpacked).at(&unpacked)?;
    }
    let mut folders = children(&unpacked)?;
    folders.push(unpacked);
    match folders.iter().find(|folder| is_source_tree(folder)) {
        Some(source) => tree(steps, source, flavour, out),
        None => Err(Error::BadInput(format!(
            "{} holds no Linux source tree",
            tarball.display()
        ))),
    }
}

/// Builds a source tree into `out`, and returns the kernel's release.
pub fn tree(steps: &Steps, source: &Path, flavour: Flavour, out: &Path) -> Result<String> {
    let kbuild = Kbuild {
        source: source.into(),
        objects: steps.work.join("objects"),
        flavour,
    };
    check_machine(&kbuild)?;
    configure(steps, &kbuild)?;
    let mut make = kbuild.make();
    make.arg(jobs()).args(["bzImage", "modules"]);
    steps.run_counting("Building the kernel", &mut make, Some(BUILD_LINES))?;
    install::install(steps, &kbuild, out)
}

fn check_machine(kbuild: &Kbuild) -> Result<()> {
    if env::consts::ARCH != "x86_64" {
        return Err(Error::CannotRun("the lab needs an x86-64 machine".into()));
    }
    for (name, package) in TOOLS {
        find_program(name, package)?;
    }
    for path in [&kbuild.source, &kbuild.objects] {
        let plain = |c: char| c.is_alphanumeric() || "/._-+@~".contains(c);
        if let Some(odd) = path.to_string_lossy().chars().find(|c| !plain(*c)) {
            return Err(Error::BadInput(format!(
                "Kbuild cannot work in {}, because of the {odd:?}: move the source, or set \
                 RDMALAB_CACHE",
                path.display()
            )));
        }
    }
    Ok(())
}

fn configure(steps: &Steps, kbuild: &Kbuild) -> Result<()> {
    let (flavour, done) = (kbuild.flavour, steps.work.join("configured"));
    if done.exists() {
        return Ok(());
    }
    make_empty(&kbuild.objects)?;
    steps.run("Configuring", kbuild.make().arg("tinyconfig"))?;
    let path = kbuild.objects.join(".config");
    // Kconfig takes the last value that it reads for an option.
    let tiny = fs::read_to_string(&path).at(&path)?;
    // Before 6.4 the smallest allocator is one that can neither fail on demand nor poison.
    let mut merged = tiny.replace("CONFIG_SLOB=y", "CONFIG_SLUB=y");
    merged.extend(flavour.options().flat_map(|option| [option, "\n"]));
    fs::write(&path, merged).at(&path)?;
    steps.run(
        "Adding the lab's options",
        kbuild.make().arg("olddefconfig"),
    )?;

    let config = fs::read_to_string(&path).at(&path)?;
    let is_set = |option: &&str| config.lines().any(|line| line == *option);
    if let Some(option) = flavour.essential().find(|option| !is_set(option)) {
        return Err(Error::CannotRun(format!(
            "this source and toolchain cannot set {option}, which the lab needs"
        )));
    }
    fs::write(&done, "").at(&done)
}
