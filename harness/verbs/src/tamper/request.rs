//! A copy of one system call's input, in the layout of <rdma/rdma_user_ioctl_cmds.h>.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::alteration::{self, UNMAPPED, is_address};

const HEADER_BYTES: usize = 24;
const ATTRIBUTE_BYTES: usize = 16;
/// Where an attribute has its length and its data.
const LENGTH: usize = 2;
const DATA: usize = 8;
/// The method that carries the older commands, and its attributes for output and for the command.
const INVOKE_WRITE: [u8; 4] = [0; 4];
const CORE_OUT: u16 = 1;
const WRITE_COMMAND: u16 = 2;
const DRIVER_OUT: u16 = 0x1001;
/// An attribute that no method has.
const UNKNOWN: u16 = 0xfff;

/// What an ioctl asks for.
#[derive(Clone, Copy)]
pub enum Method {
    /// One of the older commands, by its number.
    Command(usize),
    /// An object and its method.
    Of(usize, usize),
}

/// One change to a request.
pub(super) struct Patch {
    /// The index of a buffer, or none for the request's own bytes.
    buffer: Option<usize>,
    at: usize,
    bytes: Vec<u8>,
    pub what: String,
}

#[derive(Clone)]
pub(super) struct VerbRequest {
    pub bytes: Vec<u8>,
    is_ioctl: bool,
    /// What attributes point to, each with the attribute's offset.
    buffers: Vec<(usize, Vec<u8>)>,
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

fn hex(bytes: &[u8]) -> String {
    let value = (bytes.iter().rev()).fold(0, |value, &byte| value << 8 | u64::from(byte));
    format!("{value:#x}")
}

impl VerbRequest {
    pub fn of_write(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            is_ioctl: false,
            buffers: Vec::new(),
        }
    }

    /// `read` gives the process's memory at an address.
    pub fn of_ioctl(address: u64, read: impl Fn(u64, usize) -> Vec<u8>) -> Self {
        let length = u16::from_ne_bytes(number(&read(address, 2), 0));
        let mut request = Self {
            is_ioctl: true,
            ..Self::of_write(read(address, length.into()))
        };
        let is_input = |&(_, id, length, data): &(_, _, usize, _)| {
            length > 8 && is_address(data) && id != DRIVER_OUT && !request.is_older(id, CORE_OUT)
        };
        let inputs = request.attributes().filter(is_input);
        request.buffers = inputs
            .map(|(at, _, length, data)| (at, read(data, length)))
            .collect();
        request
    }

    /// Whether it has no argument, as when the library looks for the ioctl interface.
    pub fn is_bare(&self) -> bool {
        self.is_ioctl
            && self
                .attributes()
                .all(|(_, id, ..)| self.is_older(id, WRITE_COMMAND))
    }

    /// Absent if it is too short to be a request.
    pub fn method(&self) -> Option<Method> {
        let header = self.bytes.get(..HEADER_BYTES)?;
        let [object, method] = [2, 4].map(|at| u16::from_ne_bytes(number(header, at)).into());
        let command = self
            .attributes()
            .find(|&(_, id, ..)| self.is_older(id, WRITE_COMMAND));
        Some(command.map_or(Method::Of(object, method), |(.., data)| {
            Method::Command(data as usize & 0xff)
        }))
    }

    /// Where a change goes in the memory of the process whose request is at `address`, and its bytes.
    pub fn place<'a>(&self, patch: &'a Patch, address: u64) -> (u64, &'a [u8]) {
        let pointer =
            |index: usize| u64::from_ne_bytes(number(&self.bytes, self.buffers[index].0 + DATA));
        (
            patch.buffer.map_or(address, pointer) + patch.at as u64,
            &patch.bytes,
        )
    }

    fn is_older(&self, id: u16, wanted: u16) -> bool {
        id == wanted && self.bytes[2..6] == INVOKE_WRITE
    }

    /// Each one's offset, id, length and data.
    fn attributes(&self) -> impl Iterator<Item = (usize, u16, usize, u64)> {
        let end = if self.is_ioctl {
            (self.bytes.len() + 1).saturating_sub(ATTRIBUTE_BYTES)
        } else {
            0
        };
        (HEADER_BYTES..end).step_by(ATTRIBUTE_BYTES).map(|at| {
            let [id, length] =
                [at, at + LENGTH].map(|at| u16::from_ne_bytes(number(&self.bytes, at)));
            (
                at,
                id,
                length.into(),
                u64::from_ne_bytes(number(&self.bytes, at + DATA)),
            )
        })
    }

    /// The same for requests that set the same fields. A request starts with handles, which vary.
    pub fn signature(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for (_, id, length, data) in self.attributes() {
            // A small constant is a type, such as a QP's, and each type has checks of its own.
            let is_type = length == size_of::<u64>() && data < 16;
            (
                id,
                length,
                (is_type || self.is_older(id, WRITE_COMMAND)).then_some(data),
            )
                .hash(&mut hasher);
        }
        let older = self
            .buffers
            .iter()
            .filter(|_| self.bytes[2..6] == INVOKE_WRITE);
        for word in older.take(1).flat_map(|(_, bytes)| bytes.chunks(4).skip(8)) {
            word.iter().any(|&byte| byte != 0).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn patches(&self) -> Vec<Patch> {
        let mut all = Vec::new();
        let mut add = |buffer, at, bytes: &[u8], name: String| {
            let what = format!("{} as {name}", hex(bytes));
            all.push(Patch {
                buffer,
                at,
                bytes: bytes.into(),
                what,
            });
        };
        if !self.is_ioctl {
            // Another command's number would make it another verb.
            for (at, bytes) in alteration::of(&self.bytes)
                .iter()
                .filter(|(at, _)| *at >= 8)
            {
                add(None, *at, bytes, format!("byte {at}"));
            }
        }
        for (start, id, length, data) in self.attributes() {
            if self.is_older(id, WRITE_COMMAND) {
                continue;
            }
            let name = |part: &str| format!("{part} of attribute {id:#x}");
            add(None, start, &UNKNOWN.to_ne_bytes(), name("the id"));
            for shorter in [0, length / 2].into_iter().filter(|_| length > 0) {
                add(
                    None,
                    start + LENGTH,
                    &(shorter as u16).to_ne_bytes(),
                    name("the length"),
                );
            }
            let buffer = self.buffers.iter().position(|(at, _)| *at == start);
            let (base, bytes) = match buffer {
                Some(index) => (0, &self.buffers[index].1[..]),
                None if is_address(data) => (0, &[][..]),
                // A handle or a descriptor has no length.
                None => (
                    start + DATA,
                    &self.bytes[start + DATA..][..length.clamp(4, 8)],
                ),
            };
            if is_address(data) {
                add(
                    None,
                    start + DATA,
                    &UNMAPPED.to_ne_bytes(),
                    name("the address"),
                );
            }
            for (at, new) in alteration::of(bytes) {
                add(buffer, base + at, &new, name(&format!("byte {at}")));
            }
        }
        all
    }

    /// A copy with one change, whose attributes point to its own buffers.
    pub fn with(&self, patch: &Patch) -> Self {
        let mut copy = self.clone();
        for (at, buffer) in &mut copy.buffers {
            let address = buffer.as_mut_ptr() as u64;
            copy.bytes[*at + DATA..][..8].copy_from_slice(&address.to_ne_bytes());
        }
        let changed = match patch.buffer {
            Some(index) => &mut copy.buffers[index].1,
            None => &mut copy.bytes,
        };
        changed[patch.at..][..patch.bytes.len()].copy_from_slice(&patch.bytes);
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_is_replaced_by_another_and_the_command_is_kept() {
        let attribute = |id: u16, length: u16, data: u64| {
            [
                &id.to_ne_bytes()[..],
                &length.to_ne_bytes(),
                &[0; 4],
                &data.to_ne_bytes(),
            ]
            .concat()
        };
        let mut bytes = [
            vec![0; 24],
            attribute(WRITE_COMMAND, 8, 18),
            attribute(7, 4, 5),
        ]
        .concat();
        bytes[0] = 56;
        let request = VerbRequest::of_ioctl(0, |_, length| bytes[..length].into());
        let sent = Vec::from_iter(
            request
                .patches()
                .iter()
                .map(|patch| request.with(patch).bytes),
        );
        assert!(
            sent.iter()
                .all(|one| one[..40] == bytes[..40] && *one != bytes)
        );
        assert!(sent.iter().any(|one| one[40..] == attribute(7, 4, 0)));
    }
}
