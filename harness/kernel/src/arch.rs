//! The architectures that a kernel can be for.

use std::fmt;

/// A kernel's or a machine's instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    /// That of this machine.
    pub const HOST: Self = match cfg!(target_arch = "aarch64") {
        true => Self::Arm64,
        false => Self::Amd64,
    };

    /// Finds one by Debian's name for it.
    pub fn named(name: &str) -> Option<Self> {
        let mut all = [Self::Amd64, Self::Arm64].into_iter();
        all.find(|arch| arch.to_string() == name)
    }

    /// Reads it from the text of a kernel's config.
    pub fn of_config(config: &str) -> Self {
        match config.lines().any(|line| line == "CONFIG_ARM64=y") {
            true => Self::Arm64,
            false => Self::Amd64,
        }
    }

    /// Returns the name that `uname -m` prints.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// Returns this machine's name for the gcc or binutils program `name` that handles such code.
    pub fn tool(self, name: &str) -> String {
        match self == Self::HOST {
            true => name.into(),
            false => format!("{}-linux-gnu-{name}", self.machine()),
        }
    }

    /// Returns the Debian package that has the tools of `name`, which is gcc or binutils.
    pub fn tool_package(self, name: &str) -> String {
        match self == Self::HOST {
            true => name.into(),
            false => format!("{name}-{}-linux-gnu", self.machine().replace('_', "-")),
        }
    }
}

/// Debian's name for it.
impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}
