//! Requests, and the attributes of their answers.

use std::{collections::BTreeMap, io};

use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage,
    NetlinkPayload, NlasIterator,
};
use netlink_sys::{Socket, protocols::NETLINK_RDMA};

// From <rdma/rdma_netlink.h>.
const NLDEV: u16 = 5 << 10;
const GET: u16 = 1;
/// The attribute that holds a device's index.
pub const DEVICE_INDEX: u16 = 1;
/// The attribute that holds a device's name.
pub const DEVICE_NAME: u16 = 2;
const PORT: u16 = 3;

/// The kernel puts no more than this in one datagram.
const DATAGRAM_BYTES: usize = 1 << 16;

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
    let attributes = Vec::from_iter(
        arguments
            .iter()
            .map(|&(id, value)| DefaultNla::new(id, value.into())),
    );
    let mut request =
        NetlinkMessage::from(DefaultMessage::new(NLDEV + command, encode(&attributes)?));
    request.header.flags = NLM_F_REQUEST
        | match scope {
            Scope::One => NLM_F_ACK,
            Scope::Dump => NLM_F_DUMP,
        };
    let socket = Socket::new(NETLINK_RDMA)?;
    socket.send(&encode(&request)?, 0)?;
    let mut datagram = Vec::with_capacity(DATAGRAM_BYTES);
    loop {
        datagram.clear();
        socket.recv(&mut datagram, 0)?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message =
                NetlinkMessage::<DefaultMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest
                .get((message.header.length as usize).next_multiple_of(4)..)
                .unwrap_or_default();
            let status = match message.payload {
                NetlinkPayload::Done(done) => done.code.unwrap_or_default(),
                NetlinkPayload::Error(error) => error.code,
                NetlinkPayload::InnerMessage(answer) => {
                    each(answer.payload());
                    continue;
                }
                _ => 0,
            };
            return if status < 0 {
                Err(io::Error::from_raw_os_error(-status))
            } else {
                Ok(())
            };
        }
    }
}

fn encode(value: &impl Emitable) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.emit(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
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
    NlasIterator::new(bytes)
        .into_iter()
        .flatten()
        .map(|attribute| (attribute.kind_bare(), attribute.value()))
}
