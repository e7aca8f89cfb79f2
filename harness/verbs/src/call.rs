//! Every library call goes through this module, which finds its errno and records it.

use std::{
    cell::{Cell, RefCell},
    ffi::c_int,
    os::fd::BorrowedFd,
    ptr::NonNull,
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    time::ClockId,
};

use crate::error::{Error, Result};

/// One finished call. Times are CLOCK_MONOTONIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub verb: &'static str,
    pub failure: Option<Error>,
    pub start_ns: u64,
    pub end_ns: u64,
}

type Observer = Box<dyn FnMut(Call)>;

thread_local! {
    static OBSERVER: RefCell<Option<Observer>> = const { RefCell::new(None) };
    static RETRIES: Cell<bool> = const { Cell::new(false) };
    static CURRENT: Cell<&'static str> = const { Cell::new("") };
}

/// Makes this thread's next verb that fails run once more, or takes that back.
pub fn retry_next_failure(retries: bool) {
    RETRIES.set(retries);
}

/// The verb that this thread is in, if it has an observer.
pub(crate) fn current() -> &'static str {
    CURRENT.get()
}

/// Passes each of this thread's calls to `observer`. Without an observer, calls are not timed.
pub fn observe(observer: impl FnMut(Call) + 'static) {
    OBSERVER.set(Some(Box::new(observer)));
}

/// Returns the time of CLOCK_MONOTONIC in nanoseconds.
pub fn monotonic_ns() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |now| Duration::from(now).as_nanos() as u64)
}

/// Runs `call`, and passes it to the observer if `should_record` accepts its outcome.
pub(crate) fn record_if<T>(
    verb: &'static str,
    mut call: impl FnMut() -> Result<T>,
    should_record: impl Fn(&Result<T>) -> bool,
) -> Result<T> {
    let observed = OBSERVER.try_with(|observer| observer.try_borrow().is_ok_and(|o| o.is_some()));
    loop {
        let start_ns = (observed == Ok(true)).then(|| {
            CURRENT.set(verb);
            monotonic_ns()
        });
        // Libraries leave errno set by their own probes, and an old value must not be blamed on this call.
        Errno::clear();
        let outcome = call();
        let Some(start_ns) = start_ns else {
            return outcome;
        };
        CURRENT.set("");
        if should_record(&outcome) {
            let call = Call {
                verb,
                failure: outcome.as_ref().err().copied(),
                start_ns,
                end_ns: monotonic_ns(),
            };
            OBSERVER.with_borrow_mut(|observer| observer.as_mut().map(|observer| observer(call)));
        }
        if !matches!(outcome, Err(Error::Verb { .. })) || !RETRIES.take() {
            return outcome;
        }
    }
}

/// Runs a call whose answer is not recorded. Its requests still have a verb, so that they can be made wrong.
pub(crate) fn unrecorded<T>(verb: &'static str, mut call: impl FnMut() -> T) -> Result<T> {
    record_if(verb, || Ok(call()), |_| false)
}

/// Runs and records a call that returns an object, or NULL with errno set.
pub(crate) fn create<T>(
    verb: &'static str,
    mut call: impl FnMut() -> *mut T,
) -> Result<NonNull<T>> {
    let checked = || NonNull::new(call()).ok_or_else(|| failure(verb, Errno::last_raw()));
    record_if(verb, checked, |_| true)
}

/// Runs and records a call that returns 0 on success.
pub(crate) fn status(verb: &'static str, mut call: impl FnMut() -> c_int) -> Result<()> {
    record_if(verb, || check(verb, call()), |_| true)
}

/// Turns a return value into a result. Verbs return the errno, librdmacm returns -1 and sets it,
/// and some providers negate it.
pub(crate) fn check(verb: &'static str, returned: c_int) -> Result<()> {
    match returned {
        0 => Ok(()),
        -1 => Err(failure(verb, Errno::last_raw())),
        _ => Err(failure(verb, returned.saturating_abs())),
    }
}

fn failure(verb: &'static str, errno: i32) -> Error {
    match errno {
        1..=4095 => Error::Verb { verb, errno },
        _ => Error::BadStatus { verb },
    }
}

/// Waits until a read of `fd` would not block.
pub(crate) fn await_readable(fd: BorrowedFd, what: &'static str, limit: Duration) -> Result<()> {
    let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
    loop {
        match poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], limit) {
            Ok(0) => return Err(Error::Timeout(what)),
            Ok(_) => return Ok(()),
            Err(Errno::EINTR) => {}
            Err(errno) => return Err(Error::Host { what, errno }),
        }
    }
}

/// A C structure with every field at its default.
macro_rules! zeroed {
    ($type:ty) => {
        // SAFETY: used only for C structures of integers and pointers, where zero is valid.
        unsafe { std::mem::zeroed::<$type>() }
    };
}
pub(crate) use zeroed;

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;

    fn errno_of(call: impl FnMut() -> c_int) -> Option<i32> {
        match status("verb", call) {
            Err(Error::Verb { errno, .. }) => Some(errno),
            _ => None,
        }
    }

    #[test]
    fn each_convention_gives_the_true_errno() {
        let setting = |errno, returned| {
            move || {
                Errno::set_raw(errno);
                returned
            }
        };
        assert_eq!(errno_of(setting(libc::ENOSPC, 0)), None);
        assert_eq!(errno_of(setting(libc::ENOSPC, 22)), Some(22));
        assert_eq!(errno_of(setting(libc::ENOSPC, -22)), Some(22));
        assert_eq!(errno_of(setting(libc::EBUSY, -1)), Some(libc::EBUSY));
    }

    #[test]
    fn a_stale_errno_is_not_blamed() {
        Errno::set_raw(libc::ENOSPC);
        let outcome = create("verb", std::ptr::null_mut::<u8>);
        assert_eq!(outcome, Err(Error::BadStatus { verb: "verb" }));
        assert_eq!(errno_of(|| c_int::MIN), None);
    }

    #[test]
    fn only_the_next_failure_is_retried() {
        observe(drop);
        retry_next_failure(true);
        let mut answers = [0, 12, 0, 22, 0].into_iter();
        let outcomes = [(); 3].map(|()| errno_of(|| answers.next().unwrap()));
        assert_eq!(outcomes, [None, None, Some(22)]);
    }

    #[test]
    fn the_observer_sees_calls_in_order() {
        let seen = Rc::new(RefCell::new(Vec::new()));
        let sink = seen.clone();
        observe(move |call| sink.borrow_mut().push(call));
        assert!(status("first", || 0).is_ok() && status("second", || 12).is_err());
        let [first, second] = seen.borrow()[..] else {
            panic!("expected two calls");
        };
        assert_eq!((first.verb, first.failure), ("first", None));
        assert_eq!(second.failure, Some(failure("second", 12)));
        assert!(0 < first.start_ns && first.end_ns <= second.start_ns);
    }
}
