//! Connections through librdmacm.

use std::{
    ffi::CStr,
    net::SocketAddr,
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    rc::Rc,
    time::Duration,
};

use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use rdma_sys::*;

use crate::{
    call::{await_readable, create, status, zeroed},
    error::{CmEvent, Error, Result},
    handle::{Handle, destructor, owned},
};

const RESOLVE_TIMEOUT_MS: i32 = 4000;

/// A channel that delivers rdma_cm events.
pub struct CmChannel {
    handle: Handle<rdma_event_channel, ()>,
}
owned!(CmChannel);

impl CmChannel {
    /// Creates a non-blocking event channel.
    pub fn new() -> Result<Self> {
        unsafe fn destroy(channel: *mut rdma_event_channel) -> i32 {
            // SAFETY: the caller passes a valid channel.
            unsafe { rdma_destroy_event_channel(channel) };
            0
        }
        // SAFETY: the call has no preconditions.
        let raw = create("rdma_create_event_channel", || unsafe {
            rdma_create_event_channel()
        })?;
        let destructor = destructor!("rdma_destroy_event_channel", destroy);
        // SAFETY: the channel is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, ()) };
        let channel = Self { handle };
        // The library swallows some events and reads again, which must not block for ever.
        let flags = nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK);
        let what = "set up the event channel";
        nix::fcntl::fcntl(channel.fd()?, flags).map_err(|errno| Error::Host { what, errno })?;
        Ok(channel)
    }

    fn fd(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the channel is valid, and owns the descriptor.
        Ok(unsafe { BorrowedFd::borrow_raw((*self.handle.raw()?).fd) })
    }

    /// Takes the next event, which must be `expected`. A request to connect comes with a new id.
    pub fn expect(self: &Rc<Self>, expected: CmEvent, limit: Duration) -> Result<Option<CmId>> {
        await_readable(self.fd()?, "rdma_cm event", limit)?;
        let (channel, mut event) = (self.handle.raw()?, ptr::null_mut());
        // SAFETY: both pointers are valid.
        status("rdma_get_cm_event", || unsafe {
            rdma_get_cm_event(channel, &mut event)
        })?;
        // SAFETY: the event is valid until it is acknowledged, which its id's destroy waits for.
        let (kind, status, id) = unsafe {
            let fields = ((*event).event, (*event).status, (*event).id);
            rdma_ack_cm_event(event);
            fields
        };
        let is_request = kind == CmEvent::ConnectRequest as u32;
        // SAFETY: the id of a request is new, and ours.
        let new_id = is_request.then(|| unsafe { CmId::own(id, self) });
        if kind == expected as u32 {
            return new_id.transpose();
        }
        // SAFETY: event names are static.
        let got = unsafe { CStr::from_ptr(rdma_event_str(kind)) }.to_str();
        Err(Error::Event {
            expected,
            got: got.unwrap_or("unknown"),
            status,
        })
    }
}

/// An rdma_cm identifier, which is to RDMA what a socket is to TCP.
pub struct CmId {
    pub(crate) handle: Handle<rdma_cm_id, Rc<CmChannel>>,
}
owned!(CmId);

impl CmId {
    /// Creates an id whose events go to `channel`.
    pub fn new(channel: &Rc<CmChannel>) -> Result<Self> {
        let (parent, mut id) = (channel.handle.raw()?, ptr::null_mut());
        // SAFETY: both pointers are valid.
        status("rdma_create_id", || unsafe {
            rdma_create_id(
                parent,
                &mut id,
                ptr::null_mut(),
                rdma_port_space::RDMA_PS_TCP,
            )
        })?;
        // SAFETY: the id is new, and ours.
        unsafe { Self::own(id, channel) }
    }

    /// # Safety
    /// `id` must be valid, belong to `channel`, and have no other owner.
    unsafe fn own(id: *mut rdma_cm_id, channel: &Rc<CmChannel>) -> Result<Self> {
        let raw = NonNull::new(id).ok_or(Error::Destroyed)?;
        let destructor = destructor!("rdma_destroy_id", rdma_destroy_id);
        // SAFETY: the caller promises it.
        let handle = unsafe { Handle::new(raw, destructor, channel.clone()) };
        Ok(Self { handle })
    }

    /// Binds the id to a local address.
    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        let (id, address) = (self.handle.raw()?, SockaddrStorage::from(address));
        // SAFETY: both pointers are valid, and the address is only read.
        status("rdma_bind_addr", || unsafe {
            rdma_bind_addr(id, address.as_ptr().cast_mut())
        })
    }

    /// Returns the port that the id is bound to.
    pub fn local_port(&self) -> Result<u16> {
        // SAFETY: the id is valid.
        Ok(u16::from_be(unsafe {
            rdma_get_src_port(self.handle.raw()?)
        }))
    }

    /// Starts to listen for requests to connect.
    pub fn listen(&self) -> Result<()> {
        let id = self.handle.raw()?;
        // SAFETY: the id is valid.
        status("rdma_listen", || unsafe { rdma_listen(id, 8) })
    }

    /// Starts to resolve `peer` from the address `own`, which selects the local device.
    pub fn resolve_address(&self, own: std::net::IpAddr, peer: SocketAddr) -> Result<()> {
        let id = self.handle.raw()?;
        let [from, to] = [SocketAddr::new(own, 0), peer].map(SockaddrStorage::from);
        let [from, to] = [&from, &to].map(|address| address.as_ptr().cast_mut());
        // SAFETY: all three pointers are valid, and the addresses are only read.
        status("rdma_resolve_addr", || unsafe {
            rdma_resolve_addr(id, from, to, RESOLVE_TIMEOUT_MS)
        })
    }

    /// Starts to resolve the route to the peer.
    pub fn resolve_route(&self) -> Result<()> {
        let id = self.handle.raw()?;
        // SAFETY: the id is valid.
        status("rdma_resolve_route", || unsafe {
            rdma_resolve_route(id, RESOLVE_TIMEOUT_MS)
        })
    }

    /// Asks the peer for a connection.
    pub fn connect(&self, reads_in_flight: u8) -> Result<()> {
        let (id, mut terms) = (self.handle.raw()?, terms(reads_in_flight));
        // SAFETY: both pointers are valid.
        status("rdma_connect", || unsafe { rdma_connect(id, &mut terms) })
    }

    /// Accepts the request to connect that this id came with.
    pub fn accept(&self, reads_in_flight: u8) -> Result<()> {
        let (id, mut terms) = (self.handle.raw()?, terms(reads_in_flight));
        // SAFETY: both pointers are valid.
        status("rdma_accept", || unsafe { rdma_accept(id, &mut terms) })
    }

    /// Ends the connection.
    pub fn disconnect(&self) -> Result<()> {
        let id = self.handle.raw()?;
        // SAFETY: the id is valid.
        status("rdma_disconnect", || unsafe { rdma_disconnect(id) })
    }
}

fn terms(reads_in_flight: u8) -> rdma_conn_param {
    let mut terms = zeroed!(rdma_conn_param);
    terms.responder_resources = reads_in_flight;
    terms.initiator_depth = reads_in_flight;
    terms.retry_count = 7;
    terms.rnr_retry_count = 7;
    terms
}
