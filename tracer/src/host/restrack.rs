//! The kernel's own resource tracking, as `rdma resource show` reads it.

use std::{collections::BTreeMap, io, os::fd::AsRawFd};

use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

// From <rdma/rdma_netlink.h>.
const NLDEV: u16 = 5 << 10;
const DEVICE_INDEX: u16 = 1;
const PID: u16 = 28;
/// An object's name, the command that lists its kind, and the attribute that holds the list.
pub const TRACKED: [(&str, u16, u16); 5] = [
    ("pd", 14, 46),
    ("mr", 13, 40),
    ("cq", 12, 35),
    ("qp", 10, 19),
    ("srq", 23, 88),
];

const MESSAGE_HEADER_BYTES: usize = 16;
const ATTRIBUTE_HEADER_BYTES: usize = 4;

/// How many objects of each kind each process has on a device.
pub fn counts(device_index: u32) -> io::Result<BTreeMap<(u32, &'static str), u64>> {
    let socket = socket::socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRDMA,
    )?;
    let (mut counts, mut buffer) = (BTreeMap::new(), vec![0; 1 << 16]);
    for (kind, command, list) in TRACKED {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let request: [&[u8]; 7] = [
            &24u32.to_ne_bytes(),
            &(NLDEV + command).to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            &8u16.to_ne_bytes(),
            &DEVICE_INDEX.to_ne_bytes(),
            &device_index.to_ne_bytes(),
        ];
        socket::send(socket.as_raw_fd(), &request.concat(), MsgFlags::empty())?;
        'dump: loop {
            let length = socket::recv(socket.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
            for (message, body) in items(&buffer[..length], MESSAGE_HEADER_BYTES) {
                let status = body
                    .first_chunk()
                    .map_or(0, |status| i32::from_ne_bytes(*status));
                match i32::from(message) {
                    libc::NLMSG_DONE | libc::NLMSG_ERROR if status < 0 => {
                        return Err(io::Error::from_raw_os_error(-status));
                    }
                    libc::NLMSG_DONE | libc::NLMSG_ERROR => break 'dump,
                    _ => {}
                }
                let lists = attributes(body).filter(|(id, _)| *id == list);
                let fields = lists
                    .flat_map(|(_, list)| attributes(list))
                    .flat_map(|(_, entry)| attributes(entry));
                for pid in fields
                    .filter(|(id, _)| *id == PID)
                    .filter_map(|(_, pid)| pid.first_chunk())
                {
                    *counts.entry((u32::from_ne_bytes(*pid), kind)).or_default() += 1;
                }
            }
        }
    }
    Ok(counts)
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
