//! Finds the mirror of Debian's archive that this machine uses.

use std::{env, path::Path, process::Command};

use super::suite::Suite;

const DEFAULT: &str = "http://deb.debian.org/debian";

/// The addresses of Debian's two archives.
#[derive(Debug, PartialEq)]
pub struct Mirror {
    main: String,
    security: String,
}

impl Mirror {
    /// Returns `RDMALAB_DEBIAN_MIRROR`, or else what apt's sources name, or else Debian's default.
    pub fn find(apt_get: &Path) -> Self {
        let named = env::var("RDMALAB_DEBIAN_MIRROR").unwrap_or_default();
        if !named.is_empty() {
            return Self::at(named.trim_end_matches('/'));
        }
        let mut list = Command::new(apt_get);
        list.args(["indextargets", "--no-release-info", "--format"]);
        let output = list.arg("$(REPO_URI) $(RELEASE) $(COMPONENT)").output();
        let output = output.map(|output| output.stdout).unwrap_or_default();
        Self::among(&String::from_utf8_lossy(&output))
    }

    fn at(address: &str) -> Self {
        Self {
            main: address.into(),
            security: format!("{address}-security"),
        }
    }

    /// Each line of `sources` is an address, a suite and a component.
    fn among(sources: &str) -> Self {
        let sources: Vec<_> = sources
            .lines()
            .filter_map(|line| line.strip_suffix(" main")?.split_once(' '))
            .map(|(address, suite)| (address.trim_end_matches('/'), suite))
            .filter(|(_, suite)| Suite::named(suite).is_some())
            .collect();
        // Other vendors name their suites after Debian's too, but have no pockets.
        let best = |is_security: bool| {
            let fitting = sources
                .iter()
                .filter(|(_, suite)| suite.ends_with("-security") == is_security);
            let best = fitting.min_by_key(|(address, suite)| {
                (!suite.ends_with("-updates"), !address.ends_with("/debian"))
            });
            best.map(|(address, _)| address.to_string())
        };
        let default = Self::at(DEFAULT);
        Self {
            main: best(false).unwrap_or(default.main),
            security: best(true).unwrap_or(default.security),
        }
    }

    /// Returns the address of the archive that has the suite or pocket `name`.
    pub fn address(&self, name: &str) -> &str {
        match name.ends_with("-security") {
            true => &self.security,
            false => &self.main,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_debians_sources_and_no_other_vendors() {
        let mirror = Mirror::among(
            "file:/vendor/ bookworm main\nfile:/near/ bookworm main\n\
             file:/near/ bookworm-updates main\nfile:/safe/ bookworm-security main\n",
        );
        assert_eq!(mirror.address("trixie-backports"), "file:/near");
        assert_eq!(mirror.address("trixie-security"), "file:/safe");
        let ubuntu = "file:/ubuntu/ noble main\nfile:/ubuntu/ noble-security main\n";
        assert_eq!(Mirror::among(ubuntu), Mirror::at(DEFAULT));
    }
}
