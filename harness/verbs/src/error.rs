//! How a call can fail.

use nix::errno::Errno;
use rdma_sys::rdma_cm_event_type;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{verb} failed: {}", std::io::Error::from_raw_os_error(*errno))]
    Verb { verb: &'static str, errno: i32 },
    #[error("{verb} failed, and gave no error number")]
    BadStatus { verb: &'static str },
    #[error("the device lacks {0}")]
    Unsupported(&'static str),
    #[error("an object, or one that it depends on, was used after it was destroyed")]
    Destroyed,
    #[error("no {0} came in time")]
    Timeout(&'static str),
    #[error("a work request completed with status {status} ({text})")]
    Completion { status: u32, text: &'static str },
    #[error("expected {expected:?} from rdma_cm, but got {got} with status {status}")]
    Event {
        expected: CmEvent,
        got: &'static str,
        status: i32,
    },
    #[error("{what}: {errno}")]
    Host { what: &'static str, errno: Errno },
}

/// An rdma_cm event that a caller can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum CmEvent {
    AddressResolved = rdma_cm_event_type::RDMA_CM_EVENT_ADDR_RESOLVED,
    RouteResolved = rdma_cm_event_type::RDMA_CM_EVENT_ROUTE_RESOLVED,
    ConnectRequest = rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST,
    Established = rdma_cm_event_type::RDMA_CM_EVENT_ESTABLISHED,
    Disconnected = rdma_cm_event_type::RDMA_CM_EVENT_DISCONNECTED,
}
