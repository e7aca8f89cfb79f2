//! One work request of a send queue, and the data that it carries.

use rdmalab_protocol::Result;

use crate::mlx5::{
    capabilities::LOG_MESSAGE_BYTES,
    device::Device,
    events::Syndrome,
    field::Field,
    keys::{Access, OCTWORD, Range, User},
    objects::Id,
};

// By `MLX5_OPCODE_*`.
pub(super) const NOP: u64 = 0;
pub(super) const SEND_AND_INVALIDATE: u64 = 1;
pub(super) const WRITE: u64 = 8;
pub(super) const WRITE_WITH_IMMEDIATE: u64 = 9;
pub(super) const SEND: u64 = 0xa;
pub(super) const SEND_WITH_IMMEDIATE: u64 = 0xb;
pub(super) const READ: u64 = 0x10;
pub(super) const COMPARE_AND_SWAP: u64 = 0x11;
pub(super) const FETCH_AND_ADD: u64 = 0x12;
pub(super) const UMR: u64 = 0x25;

/// In a segment's length: the data follows it.
const INLINE: u64 = 1 << 31;

pub(super) struct SendRequest {
    pub queue: Id,
    pub index: u64,
    pub blocks: u64,
    pub opcode: u64,
    pub flags: u64,
    pub immediate: u64,
    /// All that follows the control segment.
    pub segments: Vec<u8>,
}

impl SendRequest {
    pub(super) fn is_solicited(&self) -> bool {
        self.flags & 2 != 0
    }
}

/// Why a request cannot be carried out now.
pub(super) struct Halt {
    pub syndrome: Syndrome,
    /// How long it is tried again before it fails.
    pub patience_ns: u64,
}

impl From<Syndrome> for Halt {
    fn from(syndrome: Syndrome) -> Self {
        Self {
            syndrome,
            patience_ns: 0,
        }
    }
}

/// Splits off the next segment.
pub(super) fn take<'a>(rest: &mut &'a [u8], segment: Field) -> Result<&'a [u8], Syndrome> {
    rest.split_off(..segment.size())
        .ok_or(Syndrome::LocalOperation)
}

impl Device<'_> {
    /// The bytes that a list of data segments holds or points to.
    pub(super) fn gather(&self, id: Id, mut list: &[u8]) -> Result<Vec<u8>, Syndrome> {
        let user = User {
            pd: self.queues[&id].pd,
            qp: id.1,
            access: Access::LocalRead,
        };
        let mut data = Vec::new();
        while !list.is_empty() {
            let (range, mut used) = (Range::of(self.ifc, list), OCTWORD);
            if range.bytes & INLINE != 0 {
                let inline = 4..4 + (range.bytes & 0x3ff) as usize;
                used = inline.end.next_multiple_of(OCTWORD);
                data.extend(list.get(inline).ok_or(Syndrome::LocalOperation)?);
            } else if data.len() as u64 + range.bytes > 1 << LOG_MESSAGE_BYTES {
                return Err(Syndrome::LocalLength);
            } else {
                let extents = self
                    .keys
                    .translate(self.ifc, range, user)
                    .ok_or(Syndrome::LocalProtection)?;
                data.try_reserve(range.bytes as usize)
                    .map_err(|_| Syndrome::LocalLength)?;
                extents.read(self.bus, &mut data);
            }
            list = list.get(used..).unwrap_or_default();
        }
        Ok(data)
    }
}
