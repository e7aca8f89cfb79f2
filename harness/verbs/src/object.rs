//! A library object that lasts only as long as the function that makes it.

use std::ptr;

use crate::{
    call::create,
    error::{Error, Result},
    handle::{Destructor, Handle},
};

/// It is destroyed as it is dropped, and so before the objects that were made earlier.
pub(crate) struct Object<T> {
    pub(crate) handle: Handle<T, ()>,
}

impl<T> Object<T> {
    /// Records `make` as the verb `name`. No capability bit announces most of these verbs, so
    /// the errno of one that the device or the kernel lacks is [`Error::Unsupported`].
    ///
    /// # Safety
    /// `make` must give NULL, or a new object that `destructor` destroys and whose parents outlive the result.
    pub(crate) unsafe fn new(
        name: &'static str,
        mut make: impl FnMut() -> Option<*mut T>,
        destructor: Option<Destructor<T>>,
    ) -> Result<Self> {
        let raw =
            create(name, || make().unwrap_or(ptr::null_mut())).map_err(|error| match error {
                Error::Verb {
                    errno: libc::EOPNOTSUPP | libc::EPROTONOSUPPORT,
                    ..
                } => Error::Unsupported(name),
                other => other,
            })?;
        // SAFETY: the caller vouches for it.
        let handle = unsafe { Handle::new(raw, destructor, ()) };
        Ok(Self { handle })
    }
}

/// The destructor of an object that has a `context`, from that context's table of extensions.
macro_rules! extended_destructor {
    ($verb:literal, $member:ident, $type:ty) => {{
        // SAFETY: `Handle::destroy` passes a valid object.
        let destroy: unsafe fn(*mut $type) -> i32 = |raw| unsafe {
            $crate::extended::extended!((*raw).context, $member(raw)).unwrap_or(libc::EOPNOTSUPP)
        };
        Some(($verb, destroy))
    }};
}
pub(crate) use extended_destructor;
