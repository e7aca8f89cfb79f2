//! Unpacks a distribution's kernel package, without installing it.

use std::{fs, path::Path};

use crate::{
    error::{At, Error, Result},
    folder::{children, make_empty},
    install::index_modules,
    step::{Steps, find_program, program},
};

/// Unpacks a package into `out`, and returns the kernel's release.
pub fn unpack(steps: &Steps, deb: &Path, out: &Path) -> Result<String> {
    let bad = |why: &str| Error::BadInput(format!("{}: {why}", deb.display()));
    let root = steps.work.join("package");
    make_empty(&root)?;
    let mut dpkg = program(find_program("dpkg-deb", "dpkg")?);
    steps
        .run("Unpacking the package", dpkg.arg("-x").arg(deb).arg(&root))
        .map_err(|error| bad(&error.to_string()))?;

    let boot = root.join("boot");
    let release = children(&boot)
        .unwrap_or_default()
        .iter()
        .find_map(|file| {
            let name = file.file_name()?.to_str()?;
            name.strip_prefix("vmlinuz-").map(String::from)
        })
        .ok_or_else(|| bad("has no /boot/vmlinuz-*: name a linux-image-RELEASE package"))?;
    let modules = ["usr/lib/modules", "lib/modules"]
        .map(|folder| root.join(folder).join(&release))
        .into_iter()
        .find(|folder| folder.join("kernel").is_dir())
        .ok_or_else(|| bad("has no modules: the lab needs one package with kernel and modules"))?;

    for name in ["vmlinuz", "config"] {
        fs::rename(boot.join(format!("{name}-{release}")), out.join(name))
            .map_err(|error| bad(&format!("/boot/{name}-{release}: {error}")))?;
    }
    let kept = out.join("lib/modules");
    fs::create_dir_all(&kept).at(&kept)?;
    fs::rename(&modules, kept.join(&release)).at(&modules)?;
    index_modules(steps, out, &release)?;
    Ok(release)
}
