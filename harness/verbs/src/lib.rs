//! A safe ownership layer over libibverbs and librdmacm that records every call.
//!
//! An object keeps its parents alive, so things are destroyed in the right order. A destroy that
//! fails is recorded and tried again. An object that still cannot be destroyed is leaked with its
//! parents and its memory, because the device may go on using them.
//!
//! Objects belong to one thread. Making or using one allocates nothing beyond what the C libraries
//! allocate.

#![allow(unsafe_code, reason = "this crate is the seam to the C libraries")]

mod ah;
mod buffer;
mod call;
pub mod child;
mod cm;
mod cq;
mod device;
mod handle;
pub mod host;
mod memory;
mod qp;
mod srq;
mod work;

pub use ah::{Ah, Gid, Path};
pub use buffer::{Buffer, page_size};
pub use call::{Call, Error, Result, monotonic_ns, observe};
pub use cm::{CmChannel, CmEvent, CmId};
pub use cq::{CompChannel, Completion, Cq};
pub use device::{Context, DeviceLimits, PortInfo};
pub use memory::{Access, Mr, Mw, Pd};
pub use qp::{Qp, QpShape, Transition, Transport};
pub use srq::Srq;
pub use work::{Operation, Remote, Slice};
