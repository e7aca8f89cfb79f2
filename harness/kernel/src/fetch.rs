//! Fetches a release, for machines whose distribution has no recent source package.

use std::{env, fs, path::PathBuf};

use crate::{
    digest,
    error::{At, Error, Result},
    step::{Steps, find_program, program},
};

const MIRROR: &str = "https://cdn.kernel.org/pub/linux/kernel/v6.x";
const TARBALL: &str = "linux-6.12.tar.xz";
/// The checksum of the release's tarball.
pub const SHA256: &str = "b1a2562be56e42afb3f8489d4c2a7ac472ac23098f1ef1c1e40da601f54625eb";

/// Downloads the release's tarball, checks it, and returns its path.
pub fn release(steps: &Steps) -> Result<PathBuf> {
    let mirror = env::var("RDMALAB_KERNEL_MIRROR").unwrap_or_else(|_| MIRROR.into());
    checked(steps, &format!("{mirror}/{TARBALL}"), SHA256)
}

fn checked(steps: &Steps, url: &str, expected: &str) -> Result<PathBuf> {
    let path = steps.work.join(TARBALL);
    if digest::of_file(&path).is_ok_and(|digest| digest == expected) {
        return Ok(path);
    }
    let mut curl = program(find_program("curl", "curl")?);
    curl.args(["--fail", "--location", "--silent", "--show-error"])
        .args(["--connect-timeout", "30", "--speed-time", "60"])
        .args(["--retry", "2", "--url", url, "--output"])
        .arg(&path);
    steps
        .run(&format!("Fetching {url}"), &mut curl)
        .map_err(|error| {
            Error::CannotRun(format!(
                "{error}\nInstall a linux-source package, or name a source with --kernel"
            ))
        })?;
    let found = digest::of_file(&path)?;
    if found != expected {
        fs::remove_file(&path).at(&path)?;
        return Err(Error::CannotRun(format!(
            "{url} has the SHA-256 {found}, not {expected}, and was thrown away"
        )));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_a_download_that_matches_its_checksum() {
        const SHA256_OF_ABC: &str =
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        let work = tempfile::tempdir().unwrap();
        let work = work.path();
        let steps = Steps::new(work, &work.join("log"), tempfile::tempfile().unwrap()).unwrap();
        fs::write(work.join("served"), "abc").unwrap();
        let url = format!("file://{}/served", work.display());

        let refusal = checked(&steps, &url, SHA256).unwrap_err().to_string();
        assert!(refusal.contains(SHA256_OF_ABC), "{refusal}");
        assert!(!work.join(TARBALL).exists());

        let kept = checked(&steps, &url, SHA256_OF_ABC).unwrap();
        assert_eq!(fs::read(kept).unwrap(), b"abc");
    }
}
