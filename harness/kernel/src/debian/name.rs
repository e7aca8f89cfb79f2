//! The name `debian:SUITE/SERIES[/ARCH]`.

use std::path::Path;

use super::suite::{SUITES, Suite};
use crate::{
    arch::Arch,
    error::{Error, Result},
};

/// A series of kernels in one of Debian's suites.
#[derive(Debug)]
pub struct Name {
    typed: String,
    pub(super) suite: &'static Suite,
    /// `None` asks for the newest series.
    pub(super) series: Option<(u32, u32)>,
    pub(super) arch: Arch,
}

impl Name {
    /// Parses a name, or returns `None` for a path. A file that has such a name is a path.
    pub fn parse(path: &Path) -> Result<Option<Self>> {
        let rest = path.to_str().and_then(|text| text.strip_prefix("debian:"));
        let Some(rest) = rest.filter(|_| !path.exists()) else {
            return Ok(None);
        };
        let (suite, series) = rest.split_once('/').unwrap_or((rest, ""));
        let Some(suite) = Suite::named(suite) else {
            let known: Vec<_> = SUITES.iter().flat_map(|suite| suite.names()).collect();
            return Err(Error::BadInput(format!(
                "kernel debian:{rest}: unknown suite {suite:?}: write debian:SUITE/SERIES, such as \
                 debian:bookworm/6.12. The known suites are {}",
                known.join(", ")
            )));
        };
        let with_arch = series.split_once('/');
        let with_arch = with_arch.and_then(|(series, arch)| Some((series, Arch::named(arch)?)));
        let (series, arch) = with_arch.unwrap_or((series, Arch::Amd64));
        let numbers = series.split_once('.');
        let name = Self {
            typed: format!("debian:{rest}"),
            suite,
            arch,
            series: numbers.and_then(|(a, b)| Some((a.parse().ok()?, b.parse().ok()?))),
        };
        if name.series.is_none() && series != "newest" {
            return Err(name.unknown_series(suite.examples.iter().map(|known| known.to_string())));
        }
        Ok(Some(name))
    }

    /// Returns the name of the cache entry, which is known without the network.
    pub fn key(&self) -> String {
        let key = match self.series {
            Some((major, minor)) => format!("debian-{}-{major}.{minor}", self.suite.codename),
            None => format!("debian-{}-newest", self.suite.codename),
        };
        match self.arch {
            Arch::Amd64 => key,
            other => format!("{key}-{other}"),
        }
    }

    pub(super) fn unknown_series(&self, known: impl Iterator<Item = String>) -> Error {
        let known: Vec<_> = known.chain(["newest".into()]).collect();
        Error::BadInput(format!(
            "kernel {}: unknown series. The known series of {} are {}. /amd64 or /arm64 may follow",
            self.typed,
            self.suite.codename,
            known.join(", ")
        ))
    }
}
