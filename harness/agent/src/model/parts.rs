//! What the model needs that depends on the guest's kernel.

use rdmalab_firmware::shim;
use rdmalab_protocol::LinkLayer;
use serde::{Deserialize, Serialize};

/// The model, as it is sent to a guest.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parts {
    pub(crate) link_layer: LinkLayer,
    pub(crate) shim: Vec<u8>,
    pub(crate) layouts: Vec<u8>,
}

/// For the kernel of a guest that has the model.
pub fn kernel_arguments() -> [String; 2] {
    // The default profile fills the key cache with thousands of keys as the driver starts.
    [shim::kernel_argument(), "mlx5_core.prof_sel=0".into()]
}
