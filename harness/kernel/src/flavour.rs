//! The configs that a kernel can be built with.

const LAB: &str = include_str!("../lab/lab.config");
const DEBUG: &str = include_str!("../lab/debug.config");
const KASAN: &str = include_str!("../lab/kasan.config");
const FRAME_POINTERS: &str = include_str!("../lab/frame-pointers.config");
const BUILT_IN: &str = include_str!("../lab/built-in.config");
const MLX5: &str = include_str!("../lab/mlx5.config");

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
    /// With lockdep, and KASAN in the RDMA modules alone, mlx5's included: fast enough for a sweep
    Kasan,
    /// With frame pointers, mitigations and full preemption
    FramePointers,
    /// With the RDMA core built in
    BuiltIn,
    /// With mlx5's drivers, which --provider mlx5 implies
    Mlx5,
}

impl Flavour {
    /// Returns the name that `--flavour` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lab => "lab",
            Self::Debug => "debug",
            Self::Kasan => "kasan",
            Self::FramePointers => "frame-pointers",
            Self::BuiltIn => "built-in",
            Self::Mlx5 => "mlx5",
        }
    }

    /// Returns the config's lines, without its comments.
    pub(crate) fn options<'a>(self) -> impl Iterator<Item = &'a str> {
        let more: &[&str] = match self {
            Self::Lab => &[],
            Self::Debug => &[DEBUG],
            Self::Kasan => &[MLX5, KASAN],
            Self::FramePointers => &[FRAME_POINTERS],
            Self::BuiltIn => &[BUILT_IN],
            Self::Mlx5 => &[MLX5],
        };
        [&LAB]
            .into_iter()
            .chain(more)
            .flat_map(|config| config.lines())
            .filter(|line| line.starts_with("CONFIG_") || line.starts_with("# CONFIG_"))
    }

    /// Returns the variables that `make` gets. A module that is built apart gets none, so KASAN checks it.
    pub(crate) fn variables(self) -> Option<&'static str> {
        (self == Self::Kasan).then_some(
        "KASAN_SANITIZE=$(if $(filter drivers/infiniband% drivers/nvme% drivers/net/ethernet/mellanox%,$(obj)),y,n)",
    )
    }

    pub(crate) fn essential(self) -> impl Iterator<Item = &'static str> {
        let more: &[&str] = match self {
            Self::Lab => &[],
            Self::Debug => &CHECKERS,
            Self::Kasan => &["CONFIG_KASAN=y", "CONFIG_PROVE_LOCKING=y"],
            Self::FramePointers => &["CONFIG_UNWINDER_FRAME_POINTER=y"],
            Self::BuiltIn => &["CONFIG_INFINIBAND_USER_ACCESS=y"],
            Self::Mlx5 => &["CONFIG_MLX5_INFINIBAND=m", "CONFIG_MLX5_CORE_EN=y"],
        };
        ESSENTIAL.into_iter().chain(more.iter().copied())
    }
}
