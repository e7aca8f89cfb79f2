//! Ownership of one library object.

use std::{cell::Cell, ffi::c_int, ptr::NonNull, rc::Rc};

use crate::{
    call::status,
    error::{Error, Result},
};

/// How often a drop tries to destroy an object before it leaks it.
const DESTROY_TRIES: usize = 4;

/// Something that an object depends on.
pub(crate) trait Parent {
    /// False once it has been destroyed, which a broken driver can allow too early.
    fn is_live(&self) -> bool;
}

impl Parent for () {
    fn is_live(&self) -> bool {
        true
    }
}

impl<P: Parent> Parent for Rc<P> {
    fn is_live(&self) -> bool {
        (**self).is_live()
    }
}

impl<P: Parent> Parent for Option<P> {
    fn is_live(&self) -> bool {
        self.as_ref().is_none_or(P::is_live)
    }
}

impl<A: Parent, B: Parent> Parent for (A, B) {
    fn is_live(&self) -> bool {
        self.0.is_live() && self.1.is_live()
    }
}

/// The verb that destroys a `T`. It must leave the object usable when it fails.
pub(crate) type Destructor<T> = (&'static str, unsafe fn(*mut T) -> c_int);

/// Owns a library object, and keeps its parents alive until it is destroyed.
pub(crate) struct Handle<T, P: Parent> {
    raw: Cell<Option<NonNull<T>>>,
    destructor: Option<Destructor<T>>,
    /// Present until the drop.
    parents: Option<P>,
}

impl<T, P: Parent> Handle<T, P> {
    /// Takes ownership of `raw`.
    ///
    /// # Safety
    /// `raw` must stay valid while `parents` live, until the destructor succeeds on it.
    pub unsafe fn new(raw: NonNull<T>, destructor: Option<Destructor<T>>, parents: P) -> Self {
        Self {
            raw: Cell::new(Some(raw)),
            destructor,
            parents: Some(parents),
        }
    }

    /// Returns the pointer, unless the object or one of its parents has been destroyed.
    pub fn raw(&self) -> Result<*mut T> {
        match self.raw.get() {
            Some(raw) if self.parents.is_live() => Ok(raw.as_ptr()),
            _ => Err(Error::Destroyed),
        }
    }

    /// Returns the objects that this one depends on.
    pub fn parents(&self) -> &P {
        self.parents.as_ref().expect("only the drop takes them")
    }

    /// Tries once to destroy the object, which still exists after a failure.
    pub fn destroy(&self) -> Result<()> {
        let raw = self.raw()?;
        if let Some((verb, destroy)) = self.destructor {
            // SAFETY: `raw` is valid, and is forgotten below if this frees it.
            status(verb, || unsafe { destroy(raw) })?;
        }
        self.raw.set(None);
        Ok(())
    }
}

impl<T, P: Parent> Drop for Handle<T, P> {
    fn drop(&mut self) {
        if self.raw.get().is_some() && !(0..DESTROY_TRIES).any(|_| self.destroy().is_ok()) {
            std::mem::forget(self.parents.take());
        }
    }
}

/// Gives a wrapper of a [`Handle`] its `destroy` method, and lets it be a parent.
macro_rules! owned {
    ($type:ty) => {
        impl $type {
            /// Tries once to destroy the object now, even if others still use it. After a failure
            /// it can be used, or destroyed again.
            pub fn destroy(&self) -> $crate::Result<()> {
                self.handle.destroy()
            }
        }

        impl $crate::handle::Parent for $type {
            fn is_live(&self) -> bool {
                self.handle.raw().is_ok()
            }
        }
    };
}
pub(crate) use owned;

/// A [`Destructor`] from a verb's name and its C function.
macro_rules! destructor {
    ($verb:literal, $function:path) => {{
        // SAFETY: `Handle::destroy` passes a valid object, and never uses it after a success.
        let destroy: unsafe fn(_) -> _ = |raw| unsafe { $function(raw) };
        Some(($verb, destroy))
    }};
}
pub(crate) use destructor;

#[cfg(test)]
mod tests {
    use super::*;

    /// An object whose destroy fails until its counter has run down.
    fn stubborn(refusals: &Cell<i32>, parent: &Rc<()>) -> Handle<Cell<i32>, Rc<()>> {
        unsafe fn refuse(refusals: *mut Cell<i32>) -> c_int {
            // SAFETY: the counter outlives the handle in each test.
            let refusals = unsafe { &*refusals };
            refusals.set(refusals.get() - 1);
            if refusals.get() < 0 { 0 } else { libc::EBUSY }
        }
        // SAFETY: as above.
        unsafe { Handle::new(refusals.into(), Some(("destroy", refuse)), parent.clone()) }
    }

    #[test]
    fn a_failed_destroy_can_be_retried_and_runs_no_more_once_it_works() {
        let (refusals, parent) = (Cell::new(1), Rc::new(()));
        let object = stubborn(&refusals, &parent);
        assert!(object.destroy().is_err() && object.raw().is_ok());
        assert_eq!(object.destroy(), Ok(()));
        assert_eq!(object.raw(), Err(Error::Destroyed));
        drop(object);
        assert_eq!((refusals.get(), Rc::strong_count(&parent)), (-1, 1));
    }

    #[test]
    fn a_drop_retries_and_then_leaks_the_parents() {
        for (refusals, owners_left) in [(3, 1), (4, 2)] {
            let (refusals, parent) = (Cell::new(refusals), Rc::new(()));
            drop(stubborn(&refusals, &parent));
            assert_eq!(Rc::strong_count(&parent), owners_left);
        }
    }
}
