//! The version in a kernel's release.

/// Returns a release's major and minor version: (6, 12) for `6.12.122+deb12-amd64`.
pub fn series(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
