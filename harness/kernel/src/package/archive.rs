//! Lists and extracts `.deb` and `.rpm` files.

use std::path::{Path, PathBuf};

use crate::{
    error::{Error, Result},
    folder::children,
    progress::Progress,
    step::{Steps, find_program, program},
};

/// Lists the packages in a folder, or `path` itself if it is no folder.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = children(path)?;
    files.retain(|file| file.is_file() && (ends_in(file, "deb") || ends_in(file, "rpm")));
    if files.iter().any(|file| ends_in(file, "deb")) && files.iter().any(|f| ends_in(f, "rpm")) {
        return Err(Error::BadInput(format!(
            "{}: has both .deb and .rpm packages: keep those of one kernel",
            path.display()
        )));
    }
    Ok(files)
}

fn ends_in(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|end| end == extension)
}

/// Extracts all the packages into `root`.
pub fn extract(steps: &Steps, title: &str, packages: &[PathBuf], root: &Path) -> Result<()> {
    let _progress = Progress::stages(title);
    for package in packages {
        let is_rpm = ends_in(package, "rpm");
        let mut command;
        if is_rpm {
            command = program(find_program("bsdtar", "libarchive-tools")?);
            command.args(["--no-same-owner", "-xf"]).arg(package);
            command.arg("-C").arg(root);
        } else {
            command = program(find_program("dpkg-deb", "dpkg")?);
            command.arg("-x").arg(package).arg(root);
        }
        steps
            .run_quietly(title, &mut command)
            .map_err(|error| Error::BadInput(format!("{}: {error}", package.display())))?;
        if is_rpm {
            // Red Hat's folders can be read-only, which would keep the next package out.
            steps.run_quietly(title, program("chmod").args(["-R", "u+rwX"]).arg(root))?;
        }
    }
    Ok(())
}
