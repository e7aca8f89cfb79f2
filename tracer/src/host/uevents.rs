//! The kernel's announcements of modules and devices that come and go.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType},
};

/// The multicast group of the kernel's own messages. udev repeats them in another.
const KERNEL_GROUP: u32 = 1;

pub(crate) struct Uevents(OwnedFd);

impl Uevents {
    pub fn open() -> io::Result<Self> {
        let socket = socket::socket(
            AddressFamily::Netlink,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkKObjectUEvent,
        )?;
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, KERNEL_GROUP))?;
        Ok(Self(socket))
    }

    /// Returns once a module or an RDMA device has come or gone, or once a message was lost.
    pub fn await_rdma_change(&self) -> io::Result<()> {
        // A message starts with its action and its path, as in `remove@/module/mlx5_ib`.
        let mut start = [0; 1024];
        loop {
            match socket::recv(self.0.as_raw_fd(), &mut start, MsgFlags::empty()) {
                Ok(length) => {
                    let text = String::from_utf8_lossy(&start[..length]);
                    if text.contains("@/module/") || text.contains("/infiniband") {
                        return Ok(());
                    }
                }
                Err(Errno::EINTR) => {}
                Err(Errno::ENOBUFS) => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
