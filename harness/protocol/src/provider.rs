//! The drivers that the harness knows. A new one is a variant and its row in `Provider::traits`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    /// Soft-RoCE
    #[default]
    Rxe,
    /// Soft-iWARP
    Siw,
    /// NVIDIA ConnectX
    Mlx5,
    /// Intel
    Irdma,
    /// Broadcom
    #[value(name = "bnxt_re")]
    BnxtRe,
    #[value(skip)]
    Other,
}

impl Provider {
    pub fn module(self) -> &'static str {
        match self {
            Self::Rxe => "rdma_rxe",
            Self::Siw => "siw",
            Self::Mlx5 => "mlx5_ib",
            Self::Irdma => "irdma",
            Self::BnxtRe => "bnxt_re",
            Self::Other => "other",
        }
    }

    pub fn of(module: &str) -> Self {
        let mut known = <Self as clap::ValueEnum>::value_variants().iter().copied();
        known
            .find(|provider| provider.module() == module)
            .unwrap_or(Self::Other)
    }

    pub fn is_software(self) -> bool {
        matches!(self, Self::Rxe | Self::Siw)
    }

    /// The name of the lab's device.
    pub fn device(self) -> String {
        format!("{self}0")
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Rxe => "rxe",
            Self::Mlx5 => "mlx5",
            other => other.module(),
        })
    }
}
