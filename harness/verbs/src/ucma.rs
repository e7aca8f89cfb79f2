//! rdma_cm through the kernel's own commands, for sequences and races.
//!
//! librdmacm frees an id that another thread may be using, and waits for events to be acknowledged.
//! The numbers and layouts here are those of <rdma/rdma_user_cm.h>. Any command may be refused.

use std::{
    fs::File,
    io::{self, Write},
    net::SocketAddrV4,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
};

const ANSWER_BYTES: u16 = 512;
const PRIVATE_DATA_BYTES: usize = 256;
/// An address that nobody answers for fails well within a script's long pause.
const TIMEOUT_MS: u32 = 50;

/// An open `rdma_cm`, on which no command waits for an event.
pub struct Channel(File);

/// An option of an id, by its number.
#[derive(Clone, Copy)]
pub enum IdOption {
    Tos,
    ReuseAddress,
    AfOnly,
    AckTimeout,
}

fn words(numbers: &[u32]) -> Vec<u8> {
    numbers
        .iter()
        .flat_map(|number| number.to_ne_bytes())
        .collect()
}

/// A `sockaddr_in` in so many bytes, or zeros for no address.
fn socket_address(address: Option<SocketAddrV4>, length: usize) -> Vec<u8> {
    let family = (libc::AF_INET as u16).to_ne_bytes();
    let mut bytes = address.map_or(Vec::new(), |it| {
        [&family[..], &it.port().to_be_bytes(), &it.ip().octets()].concat()
    });
    bytes.resize(length, 0);
    bytes
}

/// A `rdma_ucm_conn_param`, the id, and no enhanced options.
fn terms(id: u32, qp_number: u32) -> Vec<u8> {
    // No private data and no SRQ, one read each way, no flow control, two retries of each kind, and valid.
    let counts = [0, 0, 1, 1, 0, 2, 2, 1];
    [
        &words(&[qp_number, 0])[..],
        &[0; PRIVATE_DATA_BYTES],
        &counts,
        &words(&[id, 0, 0, 0]),
    ]
    .concat()
}

impl Channel {
    pub fn open() -> io::Result<Self> {
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK);
        options.open("/dev/infiniband/rdma_cm").map(Self)
    }

    /// Sends one command, and gives the answer's first words if the kernel accepted it. `body` is
    /// given the address of the room for the answer.
    fn ask(&self, number: u32, body: impl FnOnce(&[u8]) -> Vec<u8>) -> Option<[u32; 4]> {
        let mut answer = [0_u32; ANSWER_BYTES as usize / 4];
        let body = body(&(answer.as_mut_ptr().expose_provenance() as u64).to_ne_bytes());
        let lengths = [
            (body.len() as u16).to_ne_bytes(),
            ANSWER_BYTES.to_ne_bytes(),
        ]
        .concat();
        (&self.0)
            .write_all(&[words(&[number]), lengths, body].concat())
            .ok()?;
        answer.first_chunk().copied()
    }

    /// The same for a command that is the address of its answer, and then some words.
    fn ask_about(&self, number: u32, numbers: [u32; 2]) -> bool {
        self.ask(number, |answer| [answer, &words(&numbers)].concat())
            .is_some()
    }

    pub fn create_id(&self, is_datagram: bool) -> Option<u32> {
        let port_space = if is_datagram { 0x111 } else { 0x106 };
        Some(
            self.ask(0, |answer| {
                [&[0; 8], answer, &words(&[port_space, 0])].concat()
            })?[0],
        )
    }

    pub fn destroy_id(&self, id: u32) -> bool {
        self.ask_about(1, [id, 0])
    }

    pub fn bind(&self, id: u32, address: SocketAddrV4) {
        self.ask(2, |answer| {
            [answer, &socket_address(Some(address), 28), &words(&[id])].concat()
        });
    }

    pub fn resolve_address(&self, id: u32, from: Option<SocketAddrV4>, to: SocketAddrV4) {
        self.ask(3, |_| {
            [
                socket_address(from, 28),
                socket_address(Some(to), 28),
                words(&[id, TIMEOUT_MS]),
            ]
            .concat()
        });
    }

    pub fn resolve_route(&self, id: u32) {
        self.ask(4, |_| words(&[id, TIMEOUT_MS]));
    }

    pub fn query_route(&self, id: u32) {
        self.ask_about(5, [id, 0]);
    }

    pub fn connect(&self, id: u32, qp_number: u32) {
        self.ask(6, |_| terms(id, qp_number));
    }

    pub fn listen(&self, id: u32) {
        self.ask(7, |_| words(&[id, 2]));
    }

    pub fn accept(&self, id: u32, qp_number: u32) {
        self.ask(8, |_| [vec![0; 8], terms(id, qp_number)].concat());
    }

    pub fn reject(&self, id: u32) {
        self.ask(9, |_| {
            [words(&[id, 0]), vec![0; PRIVATE_DATA_BYTES]].concat()
        });
    }

    pub fn disconnect(&self, id: u32) {
        self.ask(10, |_| words(&[id]));
    }

    /// Takes events until one is a request to connect, and gives its new id.
    pub fn next_request(&self) -> Option<u32> {
        const CONNECT_REQUEST: u32 = 4;
        let mut events = std::iter::from_fn(|| self.ask(12, <[u8]>::to_vec));
        events.find_map(|[_, _, id, event]| (event == CONNECT_REQUEST).then_some(id))
    }

    pub fn set_option(&self, id: u32, option: IdOption) {
        let (value, length) = (
            1_u32,
            match option {
                IdOption::Tos | IdOption::AckTimeout => 1,
                IdOption::ReuseAddress | IdOption::AfOnly => 4,
            },
        );
        let address = ((&raw const value).expose_provenance() as u64).to_ne_bytes();
        self.ask(14, |_| {
            [&address[..], &words(&[id, 0, option as u32, length])].concat()
        });
    }

    /// Gives the number of the membership.
    pub fn join(&self, id: u32, group: SocketAddrV4, is_send_only: bool) -> Option<u32> {
        let form = words(&[
            id,
            size_of::<libc::sockaddr_in>() as u32 | u32::from(is_send_only) << 16,
        ]);
        Some(
            self.ask(22, |answer| {
                [answer, &[0; 8], &form, &socket_address(Some(group), 128)].concat()
            })?[0],
        )
    }

    pub fn leave(&self, membership: u32) {
        self.ask_about(17, [membership, 0]);
    }

    /// Moves an id here from another channel, and says whether it did.
    pub fn take_over(&self, id: u32, from: &Self) -> bool {
        self.ask_about(18, [id, from.0.as_raw_fd() as u32])
    }
}
