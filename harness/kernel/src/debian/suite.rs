//! The suites of Debian's archive.

/// A release of Debian.
#[derive(Debug)]
pub struct Suite {
    pub codename: &'static str,
    /// The suffixes of the suites that add to this one.
    pub pockets: &'static [&'static str],
    /// Debian no longer signs its indexes anew, so they are past their expiry date.
    pub has_ended: bool,
    /// Series that it is known to have, for messages that are written without its index.
    pub examples: &'static [&'static str],
}

const POCKETS: &[&str] = &["-updates", "-security", "-backports"];

const BULLSEYE: Suite = Suite {
    codename: "bullseye",
    pockets: &["-updates", "-security"],
    has_ended: true,
    examples: &["5.10", "6.1"],
};
const BOOKWORM: Suite = Suite::current("bookworm", POCKETS, &["6.1", "6.12"]);
const TRIXIE: Suite = Suite::current("trixie", POCKETS, &["6.12", "6.18"]);
const FORKY: Suite = Suite::current("forky", &[], &[]);
const SID: Suite = Suite::current("sid", &[], &[]);

/// Every known suite, oldest first.
pub const SUITES: [&Suite; 5] = [&BULLSEYE, &BOOKWORM, &TRIXIE, &FORKY, &SID];

impl Suite {
    const fn current(
        codename: &'static str,
        pockets: &'static [&'static str],
        examples: &'static [&'static str],
    ) -> Self {
        Self {
            codename,
            pockets,
            has_ended: false,
            examples,
        }
    }

    /// Finds a suite by its own name or by that of one of its pockets.
    pub fn named(name: &str) -> Option<&'static Self> {
        let has_name = |suite: &&Self| suite.names().any(|known| known == name);
        SUITES.into_iter().find(has_name)
    }

    /// Returns the oldest suite whose gcc has at least this major version.
    pub fn with_gcc(major: u32) -> &'static Self {
        // Not bullseye: its loader has no `--argv0`, which unpacked programs are run with.
        match major {
            ..=12 => &BOOKWORM,
            13..=14 => &TRIXIE,
            _ => &SID,
        }
    }

    /// Lists the suite's name, then those of its pockets.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let suffixes = [&""].into_iter().chain(self.pockets);
        suffixes.map(|suffix| format!("{}{suffix}", self.codename))
    }
}
