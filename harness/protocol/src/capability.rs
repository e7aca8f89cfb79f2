//! What a scenario can ask of a device, in place of naming its driver.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that a device has or lacks.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    /// Address handles, and QPs that a program connects by itself. iWARP has neither.
    Addressing,
    /// The port is RDMA over Converged Ethernet.
    Roce,
    MemoryWindows,
    /// The driver needs no hardware.
    Software,
    /// The device is the lab's model of mlx5's firmware.
    FirmwareModel,
}
