//! mlx5's direct access to firmware objects. Its library is loaded only when it is needed.

use std::{
    ffi::{CStr, c_int, c_void},
    os::fd::{AsRawFd, BorrowedFd},
    rc::Rc,
};

use rdma_sys::{ibv_context, ibv_device};

use crate::{
    Buffer, Context,
    call::{create, status},
    error::{Error, Result},
    handle::Handle,
};

const LACKING: Error = Error::Unsupported("libmlx5");
const ALLOC_PD: u32 = 0x800;
/// The events that any object may be asked for: completion, and a CQ's error.
const EVENTS: [u16; 2] = [0, 4];

type Opaque = *mut c_void;

fn address_of(name: &CStr) -> Result<Opaque> {
    // SAFETY: both names are terminated. libibverbs has loaded the library as a provider already.
    let found = unsafe {
        let library = libc::dlopen(c"libmlx5.so.1".as_ptr(), libc::RTLD_NOW);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))
    };
    found.filter(|address| !address.is_null()).ok_or(LACKING)
}

/// A function of <infiniband/mlx5dv.h>, with the type that it has there.
macro_rules! function {
    ($name:literal($($argument:ty),*) $(-> $result:ty)?) => {
        // SAFETY: the type is the header's.
        address_of($name).map(|address| unsafe {
            std::mem::transmute::<Opaque, unsafe extern "C" fn($($argument),*) $(-> $result)?>(address)
        })
    };
}

/// A destructor that calls such a function.
macro_rules! destroyer {
    ($verb:literal, $name:literal) => {{
        let destroy: unsafe fn(Opaque) -> c_int = |raw| match function!($name(Opaque) -> c_int) {
            // SAFETY: `Handle::destroy` passes a valid object.
            Ok(destroy) => unsafe { destroy(raw) },
            Err(_) => libc::ENOSYS,
        };
        Some(($verb, destroy))
    }};
}

/// A device that was opened for DEVX.
pub struct Devx(Rc<Context>);

/// A firmware object, or registered memory.
pub struct DevxObject {
    handle: Handle<c_void, (Rc<Context>, Option<Buffer>)>,
}

/// Delivers firmware's events.
pub struct DevxChannel {
    handle: Handle<c_void, Rc<Context>>,
}

impl Devx {
    /// Opens the device with this name.
    pub fn open(name: &str) -> Result<Self> {
        let open =
            function!(c"mlx5dv_open_device"(*mut ibv_device, *mut [u64; 2]) -> *mut ibv_context)?;
        // SAFETY: the device is valid, and the attributes are the flag for DEVX and an empty mask.
        let context = Context::open_by(name, |device| unsafe { open(device, &mut [1, 0]) })?;
        Ok(Self(Rc::new(context)))
    }

    /// Has firmware allocate a protection domain.
    pub fn object(&self) -> Result<DevxObject> {
        let make = function!(c"mlx5dv_devx_obj_create"(*mut ibv_context, *const [u32; 4], usize, *mut [u32; 4], usize) -> Opaque)?;
        let (context, command) = (self.0.handle.raw()?, [(ALLOC_PD << 16).to_be(), 0, 0, 0]);
        // SAFETY: both buffers have the stated size.
        let raw = create("devx_obj_create", || unsafe {
            make(context, &command, 16, &mut [0; 4], 16)
        })?;
        let destructor = destroyer!("devx_obj_destroy", c"mlx5dv_devx_obj_destroy");
        // SAFETY: the object is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, (self.0.clone(), None)) };
        Ok(DevxObject { handle })
    }

    /// Registers memory for firmware's objects to use.
    pub fn memory(&self, buffer: Buffer) -> Result<DevxObject> {
        let register =
            function!(c"mlx5dv_devx_umem_reg"(*mut ibv_context, *mut u8, usize, u32) -> Opaque)?;
        let context = self.0.handle.raw()?;
        // SAFETY: the buffer stays mapped for as long as it is registered.
        let raw = create("devx_umem_reg", || unsafe {
            register(context, buffer.start(), buffer.size(), 1)
        })?;
        let destructor = destroyer!("devx_umem_dereg", c"mlx5dv_devx_umem_dereg");
        // SAFETY: the registration is new, and ours.
        let handle = unsafe { Handle::new(raw, destructor, (self.0.clone(), Some(buffer))) };
        Ok(DevxObject { handle })
    }

    /// Creates a channel for events without their data.
    pub fn channel(&self) -> Result<DevxChannel> {
        unsafe fn destroy(channel: Opaque) -> c_int {
            if let Ok(destroy) = function!(c"mlx5dv_devx_destroy_event_channel"(Opaque)) {
                // SAFETY: the caller passes a valid channel.
                unsafe { destroy(channel) };
            }
            0
        }
        let make = function!(c"mlx5dv_devx_create_event_channel"(*mut ibv_context, u32) -> Opaque)?;
        let context = self.0.handle.raw()?;
        // SAFETY: the context is valid.
        let raw = create("devx_create_event_channel", || unsafe { make(context, 1) })?;
        // SAFETY: the channel is new, and ours.
        let handle = unsafe {
            Handle::new(
                raw,
                Some(("devx_destroy_event_channel", destroy)),
                self.0.clone(),
            )
        };
        Ok(DevxChannel { handle })
    }
}

impl DevxChannel {
    /// Asks for an object's events on this channel, and for one of them on an eventfd too.
    pub fn subscribe(&self, object: &DevxObject, eventfd: BorrowedFd) -> Result<()> {
        let listed = function!(c"mlx5dv_devx_subscribe_devx_event"(Opaque, Opaque, u16, *const [u16; 2], u64) -> c_int)?;
        let redirected =
            function!(c"mlx5dv_devx_subscribe_devx_event_fd"(Opaque, c_int, Opaque, u16) -> c_int)?;
        let (channel, object) = (self.handle.raw()?, object.handle.raw()?);
        // SAFETY: the channel and the object are valid, and the list has the stated size.
        status("devx_subscribe_event", || unsafe {
            listed(channel, object, 4, &EVENTS, 0)
        })?;
        // SAFETY: as above.
        status("devx_subscribe_event", || unsafe {
            redirected(channel, eventfd.as_raw_fd(), object, EVENTS[0])
        })
    }
}
