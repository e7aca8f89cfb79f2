//! Picks a kernel's packages from a suite's index.

use std::collections::{BTreeMap, BTreeSet};

use super::name::Name;
use crate::{arch::Arch, error::Result, release::series};

/// How the names start of the packages that an image or its headers are split into.
const PARTS: [&str; 5] = [
    "linux-base-",
    "linux-binary-",
    "linux-modules-",
    "linux-headers-",
    "linux-kbuild-",
];

/// A suite's kernel packages, each with the parts that it depends on.
pub struct Releases(BTreeMap<String, Vec<String>>);

impl Releases {
    /// Reads records in the format of a `Packages` file.
    pub fn parse(records: &str) -> Self {
        let package = |record: &str| {
            let field = |name| record.lines().find_map(|line| line.strip_prefix(name));
            let needs = field("Depends:").unwrap_or_default().split(',');
            let parts = needs
                .filter_map(|need| need.split_whitespace().next())
                .filter(|need| PARTS.iter().any(|part| need.starts_with(part)));
            let name = field("Package:")?.trim();
            Some((name.into(), parts.map(String::from).collect()))
        };
        Self(records.split("\n\n").filter_map(package).collect())
    }

    /// Lists the packages of the newest release that `name` matches.
    pub fn packages(&self, name: &Name) -> Result<Vec<&str>> {
        let matching = self
            .images(name.arch)
            .filter(|(release, _)| name.series.is_none() || series(release) == name.series);
        let Some((release, mut packages)) = matching.max_by_key(|(release, _)| numbers(release))
        else {
            let known: BTreeSet<_> = self
                .images(name.arch)
                .filter_map(|(it, _)| series(it))
                .collect();
            let known = known
                .iter()
                .map(|(major, minor)| format!("{major}.{minor}"));
            return Err(name.unknown_series(known));
        };
        match self.with_parts(&format!("linux-headers-{release}")) {
            Some(headers) => packages.extend(headers),
            None => eprintln!(
                "Debian's archive has no headers for {release}, so no module can be built for it"
            ),
        }
        Ok(packages.into_iter().collect())
    }

    /// Lists the releases of the plain flavour that are whole, each with its packages.
    fn images(&self, arch: Arch) -> impl Iterator<Item = (&str, BTreeSet<&str>)> {
        self.0.keys().filter_map(move |package| {
            let release = package.strip_prefix("linux-image-")?;
            let release = release.strip_suffix("-unsigned").unwrap_or(release);
            let version = release.strip_suffix(&format!("-{arch}"))?;
            // Other flavours end in a word, and `linux-image-6.12-amd64` only names another.
            let is_plain = version.ends_with(|c: char| c.is_ascii_digit());
            let is_whole_version = numbers(release).len() > 2;
            let is_kernel = is_plain && is_whole_version && series(release).is_some();
            Some((release, self.with_parts(package).filter(|_| is_kernel)?))
        })
    }

    /// Returns a package and its parts, or `None` if the archive has dropped one of them.
    fn with_parts(&self, package: &str) -> Option<BTreeSet<&str>> {
        let (package, parts) = self.0.get_key_value(package)?;
        let mut found = BTreeSet::from([package.as_str()]);
        for part in parts {
            match self.0.get_key_value(part) {
                Some((part, _)) => drop(found.insert(part)),
                // An image that is in one piece boots without its `linux-base-RELEASE`.
                None if part.starts_with("linux-base-") => {}
                None => return None,
            }
        }
        Some(found)
    }
}

/// Returns the numbers in a release, which order the releases of a suite.
fn numbers(release: &str) -> Vec<u64> {
    let version = release
        .trim_end_matches("-amd64")
        .trim_end_matches("-arm64");
    let numbers = version.split(|c: char| !c.is_ascii_digit());
    numbers.filter_map(|number| number.parse().ok()).collect()
}
