//! Addresses of peers.

use std::rc::Rc;

use rdma_sys::*;

use crate::{
    Gid, Pd,
    call::{create, zeroed},
    error::Result,
    handle::{Handle, destructor, owned},
};

/// The route from a local port to a peer.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub port: u8,
    pub lid: u16,
    /// The local GID slot and the peer's GID. RoCE needs them; one InfiniBand subnet does not.
    pub global: Option<(u8, Gid)>,
}

impl Path {
    pub(crate) fn attributes(&self) -> ibv_ah_attr {
        let mut attr = zeroed!(ibv_ah_attr);
        attr.port_num = self.port;
        attr.dlid = self.lid;
        if let Some((gid_index, peer)) = self.global {
            attr.is_global = 1;
            attr.grh.sgid_index = gid_index;
            attr.grh.dgid.raw = peer.octets();
            attr.grh.hop_limit = 64;
        }
        attr
    }
}

/// An address handle, which names the destination of a datagram.
pub struct Ah {
    pub(crate) handle: Handle<ibv_ah, Rc<Pd>>,
}
owned!(Ah);

impl Ah {
    /// Creates an address handle for `path`.
    pub fn new(pd: &Rc<Pd>, path: &Path) -> Result<Self> {
        let (parent, mut attr) = (pd.handle.raw()?, path.attributes());
        // SAFETY: both pointers are valid.
        let raw = create("create_ah", || unsafe { ibv_create_ah(parent, &mut attr) })?;
        let destructor = destructor!("destroy_ah", ibv_destroy_ah);
        // SAFETY: the AH is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, pd.clone()) };
        Ok(Self { handle })
    }
}
