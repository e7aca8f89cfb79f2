//! Which request of a pass is altered, and how far its alterations have come.

use std::{cell::RefCell, fs};

use serde::{Deserialize, Serialize};

use crate::call::monotonic_ns;

/// The `nth` request that `verb` sends in a pass, from its alteration number `from`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aim {
    pub verb: String,
    pub nth: u32,
    pub from: usize,
    /// Each alteration goes to the kernel's log after these words, so that it outlives a crash.
    pub announcement: Option<String>,
}

/// A request that can be altered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sent {
    pub verb: String,
    pub nth: u32,
    /// A number that is equal for requests that set the same fields.
    pub signature: u64,
}

/// What one pass sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub sent: Vec<Sent>,
    /// The time of each alteration, and what it was.
    pub altered: Vec<(u64, String)>,
    /// The alteration to go on from, if one is left.
    pub next: Option<usize>,
}

thread_local! {
    static PASS: RefCell<Option<(Option<Aim>, Record)>> = const { RefCell::new(None) };
}

/// Starts to list this thread's requests, and to alter one of them if there is an aim.
pub fn begin(aim: Option<Aim>) {
    PASS.set(Some((aim, Record::default())));
}

/// Ends that.
pub fn end() -> Record {
    PASS.take().unwrap_or_default().1
}

/// Notes a request. If it is the one to alter, gives `attempt` each alteration until one ends the
/// pass, and says whether one did.
pub(super) fn offer<A>(
    verb: &str,
    signature: impl FnOnce() -> u64,
    alterations: impl FnOnce() -> Vec<(String, A)>,
    mut attempt: impl FnMut(A) -> bool,
) -> bool {
    // While it is taken, the system calls that are made here are left alone.
    let Some((aim, mut record)) = PASS.take() else {
        return false;
    };
    let nth = 1 + record.sent.iter().filter(|sent| sent.verb == verb).count() as u32;
    record.sent.push(Sent {
        verb: verb.into(),
        nth,
        signature: signature(),
    });
    let mut is_over = false;
    if let Some(aim) = aim
        .as_ref()
        .filter(|aim| aim.verb == verb && aim.nth == nth)
    {
        for (number, (what, alteration)) in alterations().into_iter().enumerate().skip(aim.from) {
            if let Some(words) = &aim.announcement {
                // The finding then only lacks this line.
                let _ = fs::write("/dev/kmsg", format!("<4>{words}{what}\n"));
            }
            record.altered.push((monotonic_ns(), what));
            if attempt(alteration) {
                (record.next, is_over) = (Some(number + 1), true);
                break;
            }
        }
    }
    PASS.set(Some((aim, record)));
    is_over
}

/// A member of a work request: its name, how it is set, and the wrong values that it takes.
pub(crate) type Field<T> = (&'static str, fn(&mut T, u32), &'static [u32]);

/// Gives the request one wrong value if it is the one to alter, and says whether it did.
pub(crate) fn alter_work<T>(verb: &str, kind: u32, request: &mut T, fields: &[Field<T>]) -> bool {
    let alterations = || {
        let each = fields.iter().flat_map(|&(name, set, values)| {
            (values.iter()).map(move |&value| (format!("{value:#x} as {name}"), (set, value)))
        });
        each.collect()
    };
    PASS.with_borrow(Option::is_some)
        && offer(
            verb,
            || kind.into(),
            alterations,
            |(set, value)| {
                set(request, value);
                true
            },
        )
}
