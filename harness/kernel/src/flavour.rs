//! The configs that a kernel can be built with.

const LAB: &str = include_str!("../lab/lab.config");
const DEBUG: &str = include_str!("../lab/debug.config");

/// Options to check after configuring, since Kconfig silently drops any that it cannot honour.
const ESSENTIAL: [&str; 7] = [
    "CONFIG_RDMA_RXE=m",
    "CONFIG_FAILSLAB=y",
    "CONFIG_DEBUG_INFO_BTF_MODULES=y",
    "CONFIG_BPF_KPROBE_OVERRIDE=y",
    "CONFIG_9P_FS=y",
    "CONFIG_OVERLAY_FS=y",
    "CONFIG_VIRTIO_CONSOLE=y",
];
const CHECKERS: [&str; 3] = [
    "CONFIG_KASAN=y",
    "CONFIG_DEBUG_KMEMLEAK=y",
    "CONFIG_PROVE_LOCKING=y",
];

/// A config that a kernel's source can be built with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Flavour {
    /// Compiled as distributions compile it
    #[default]
    Lab,
    /// With KASAN, kmemleak and lockdep
    Debug,
}

impl Flavour {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Lab => "lab",
            Self::Debug => "debug",
        }
    }

    /// Returns the config's lines, without its comments.
    pub(crate) fn options<'a>(self) -> impl Iterator<Item = &'a str> {
        let more = if self == Self::Debug { DEBUG } else { "" };
        (LAB.lines().chain(more.lines()))
            .filter(|line| line.starts_with("CONFIG_") || line.starts_with("# CONFIG_"))
    }

    pub(crate) fn essential(self) -> impl Iterator<Item = &'static str> {
        let checkers = CHECKERS.into_iter().filter(move |_| self == Self::Debug);
        ESSENTIAL.into_iter().chain(checkers)
    }
}
