//! Requests, and the attributes of their answers.

use std::{collections::BTreeMap, io, os::fd::AsRawFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

// From <rdma/rdma_netlink.h>.
const NLDEV: u16 = 5 << 10;
const GET: u16 = 1;
/// The attribute that holds a device's index.
pub const DEVICE_INDEX: u16 = 1;
/// The attribute that holds a device's name.
pub const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;

const MESSAGE_HEADER_BYTES: usize = 16;
const ATTRIBUTE_HEADER_BYTES: usize = 4;

/// Whether a request is about one object or all of them.
#[derive(Clone, Copy)]
pub enum Scope {
    One,
    /// Every object of the kind.
    Dump,
}

/// Sends one command, and shows `each` the attributes of every message in the answer.
pub fn ask(
    command: u16,
    scope: Scope,
    arguments: &[(u16, &[u8])],
    mut each: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut body = Vec::new();
    for (id, value) in arguments {
        body.extend(((ATTRIBUTE_HEADER_BYTES + value.len()) as u16).to_ne_bytes());
        body.extend(id.to_ne_bytes());
        body.extend(*value);
        body.resize(body.len().next_multiple_of(4), 0);
    }
    let flags = libc::NLM_F_REQUEST
        | match scope {
            Scope::One => libc::NLM_F_ACK,
            Scope::Dump => libc::NLM_F_DUMP,
        };
    let request: [&[u8]; 5] = [
        &((MESSAGE_HEADER_BYTES + body.len()) as u32).to_ne_bytes(),
        &(NLDEV + command).to_ne_bytes(),
        &(flags as u16).to_ne_bytes(),
        &[0; 8],
        &body,
    ];
    let socket = socket::socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRDMA,
    )?;
    socket::send(socket.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = socket::recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        for (message, body) in items(&buffer[..length], MESSAGE_HEADER_BYTES) {
            let status = body.first_chunk().map_or(0, |s| i32::from_ne_bytes(*s));
            match i32::from(message) {
                libc::NLMSG_DONE | libc::NLMSG_ERROR if status < 0 => {
                    return Err(io::Error::from_raw_os_error(-status));
                }
                libc::NLMSG_DONE | libc::NLMSG_ERROR => return Ok(()),
                _ => each(body),
            }
        }
    }
}

/// A device of the caller's network namespace.
pub struct Device {
    pub index: u32,
    pub name: String,
    /// The number of its last port.
    pub ports: u32,
}

/// Lists the devices.
pub fn devices() -> io::Result<Vec<Device>> {
    let mut all = Vec::new();
    ask(GET, Scope::Dump, &[], |answer| {
        let found = || {
            Some(Device {
                index: number(answer, DEVICE_INDEX)?,
                name: text(attribute(answer, DEVICE_NAME)?),
                ports: number(answer, PORT).unwrap_or(0),
            })
        };
        all.extend(found());
    })?;
    Ok(all)
}

/// Looks up the kernel's index of the device `name`.
pub fn device_index(name: &str) -> io::Result<u32> {
    let found = devices()?.into_iter().find(|device| device.name == name);
    (found.map(|device| device.index)).ok_or_else(|| io::Error::from_raw_os_error(libc::ENODEV))
}

/// Reads the counters that a port has in sysfs as `hw_counters`.
pub fn port_counters(device_index: u32, port: u32) -> io::Result<BTreeMap<String, u64>> {
    const GET_STATISTICS: u16 = 17;
    const COUNTERS: u16 = 80;
    const NAME: u16 = 82;
    const VALUE: u16 = 83;
    let (index, port, mut all) = (
        device_index.to_ne_bytes(),
        port.to_ne_bytes(),
        BTreeMap::new(),
    );
    ask(
        GET_STATISTICS,
        Scope::One,
        &[(DEVICE_INDEX, &index), (PORT, &port)],
        |answer| {
            all.extend(entries(answer, COUNTERS).filter_map(|entry| {
                let value = u64::from_ne_bytes(*attribute(entry, VALUE)?.first_chunk()?);
                Some((text(attribute(entry, NAME)?), value))
            }));
        },
    )?;
    Ok(all)
}

/// Whether a device is seen only in its own network namespace.
pub fn is_exclusive() -> io::Result<bool> {
    const GET_SYSTEM: u16 = 6;
    const IS_SHARED: u16 = 66;
    let mut is_exclusive = false;
    ask(GET_SYSTEM, Scope::One, &[], |answer| {
        is_exclusive = attribute(answer, IS_SHARED) == Some(&[0])
    })?;
    Ok(is_exclusive)
}

/// Finds the value of the attribute `wanted` in a message.
pub fn attribute(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(id, body)| (id == wanted).then_some(body))
}

/// The same for an attribute of 32 bits.
pub fn number(bytes: &[u8], wanted: u16) -> Option<u32> {
    Some(u32::from_ne_bytes(
        *attribute(bytes, wanted)?.first_chunk()?,
    ))
}

/// The entries of the list that the attribute `list` holds.
pub fn entries(bytes: &[u8], list: u16) -> impl Iterator<Item = &[u8]> {
    attributes(attribute(bytes, list).unwrap_or_default()).map(|(_, entry)| entry)
}

/// Decodes a string attribute.
pub fn text(terminated: &[u8]) -> String {
    let text = terminated.strip_suffix(&[0]).unwrap_or(terminated);
    String::from_utf8_lossy(text).into()
}

fn attributes(bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    items(bytes, ATTRIBUTE_HEADER_BYTES).map(|(id, body)| (id & libc::NLA_TYPE_MASK as u16, body))
}

/// Messages and attributes alike are a length, a type and a body, padded to four bytes.
fn items(mut bytes: &[u8], header: usize) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let half = |at: usize| Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        let (length, kind) = match header {
            MESSAGE_HEADER_BYTES => (u32::from_ne_bytes(*bytes.first_chunk()?) as usize, half(4)?),
            _ => (half(0)?.into(), half(2)?),
        };
        let body = bytes.get(header..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or(&[]);
        Some((kind, body))
    })
}
