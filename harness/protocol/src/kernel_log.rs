//! Reads what a kernel prints when it finds something wrong.

use std::{fmt, sync::LazyLock};

use regex_lite::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sweep::ANNOUNCEMENT;

/// The kind of defect.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Crash,
    Corruption,
    Hang,
    Warning,
    Leak,
    Swallowed,
    /// Only from `compare`: the same fault gets another errno or origin.
    Changed,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The start of an oops on a breakpoint that no probe owns.
pub const STRAY_BREAKPOINT: &str = "int3: 0000 [#";
/// The kernel prints this as it stops for good.
pub const PANIC: &str = "Kernel panic";
const LINES_KEPT: usize = 70;

/// The first match in a line decides, so the general signs come last.
const SIGNS: [(&str, Kind, &str); 29] = [
    ("KASAN: double-free", Kind::Corruption, "a double free"),
    ("Object already free", Kind::Corruption, "a double free"),
    ("use-after-free in", Kind::Corruption, "a use after free"),
    ("Poison overwritten", Kind::Corruption, "a write after free"),
    (
        "Redzone overwritten",
        Kind::Corruption,
        "a write out of bounds",
    ),
    (
        "Padding overwritten",
        Kind::Corruption,
        "a write out of bounds",
    ),
    ("BUG: KASAN", Kind::Corruption, "a bad memory access"),
    ("BUG kmalloc-", Kind::Corruption, "a bad free"),
    ("BUG: Bad page", Kind::Corruption, "a page in a bad state"),
    ("list_add corruption", Kind::Corruption, "a broken list"),
    ("list_del corruption", Kind::Corruption, "a broken list"),
    (
        "NULL pointer dereference",
        Kind::Crash,
        "a NULL dereference",
    ),
    // The allocator fills what is freed with this byte, and what is new with the next.
    (
        "address 0x6b6b6b6b",
        Kind::Corruption,
        "a read of freed memory",
    ),
    (
        "address 0x5a5a5a5a",
        Kind::Corruption,
        "a read of memory that was never set",
    ),
    ("BUG: unable to handle", Kind::Crash, "a bad memory access"),
    (
        "general protection fault",
        Kind::Crash,
        "a bad memory access",
    ),
    (
        "Unable to handle kernel",
        Kind::Crash,
        "a bad memory access",
    ),
    ("kernel BUG at", Kind::Crash, "a BUG()"),
    (STRAY_BREAKPOINT, Kind::Crash, "an oops"),
    ("Oops:", Kind::Crash, "an oops"),
    (PANIC, Kind::Crash, "a panic"),
    ("refcount_t:", Kind::Warning, "a bad reference count"),
    (
        "lock held when returning",
        Kind::Warning,
        "a lock left held",
    ),
    (
        "register non-static key",
        Kind::Warning,
        "a lock that was never set up",
    ),
    (
        "WARNING: inconsistent lock",
        Kind::Warning,
        "a possible deadlock",
    ),
    ("WARNING: possible", Kind::Warning, "a possible deadlock"),
    (
        "blocked for more than",
        Kind::Hang,
        "a task that stayed blocked",
    ),
    ("WARNING:", Kind::Warning, "a warning"),
    ("BUG:", Kind::Warning, "a broken rule"),
];

/// `function+0x12/0x40 [module]`, with or without the size.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\? )?([\w.]+)\+0x([0-9a-f]+)(?:/0x[0-9a-f]+)? \[(\w+)").expect("it is valid")
});

/// A function of a module, in a stack trace.
pub struct Frame<'a> {
    pub symbol: &'a str,
    pub offset: u64,
    pub module: &'a str,
}

/// The kernel marks with `?` what it only found lying on the stack.
pub fn frame(line: &str) -> Option<Frame<'_>> {
    let found = FRAME
        .captures(line)
        .filter(|found| found.get(1).is_none())?;
    Some(Frame {
        symbol: found.get(2)?.as_str(),
        offset: u64::from_str_radix(&found[3], 16).ok()?,
        module: found.get(4)?.as_str(),
    })
}

/// One report of the kernel's that something is wrong.
pub struct Complaint {
    pub kind: Kind,
    pub what: &'static str,
    /// The kernel's report, without times, registers and guessed frames.
    pub lines: Vec<String>,
}

/// The first complaint, since later ones tend to follow from it.
pub fn first_complaint<'a>(log: impl IntoIterator<Item = &'a str>) -> Option<Complaint> {
    let mut argument = None;
    let mut lines = log.into_iter().map(without_time).skip_while(|line| {
        argument = Some(*line)
            .filter(|line| line.starts_with(ANNOUNCEMENT))
            .or(argument);
        sign(line).is_none()
    });
    let first = lines.next()?;
    let (_, kind, what) = sign(first)?;
    let rest =
        lines.take_while(|line| !line.contains("end trace") && !line.starts_with(ANNOUNCEMENT));
    let rest = Vec::from_iter(
        rest.filter(|line| is_informative(line))
            .take(LINES_KEPT - 1),
    );
    let lines = argument.into_iter().chain([first]).chain(rest);
    Some(Complaint {
        kind,
        what,
        lines: lines.map(String::from).collect(),
    })
}

fn sign(line: &str) -> Option<(&'static str, Kind, &'static str)> {
    SIGNS.into_iter().find(|(sign, ..)| line.contains(sign))
}

/// Whether this line of the kernel's log starts a complaint.
pub fn is_complaint(line: &str) -> bool {
    sign(line).is_some()
}

/// The index of the line that starts the last oops.
pub fn last_oops(lines: &[&str]) -> Option<usize> {
    let mut oopses = SIGNS
        .into_iter()
        .filter(|&(sign, kind, _)| kind == Kind::Crash && sign != PANIC);
    oopses.find_map(|(sign, ..)| lines.iter().rposition(|line| line.contains(sign)))
}

fn without_time(line: &str) -> &str {
    let stamped = line
        .strip_prefix('[')
        .and_then(|rest| rest.split_once("] "))
        .filter(|(time, _)| time.trim().parse::<f64>().is_ok());
    stamped.map_or(line, |(_, text)| text)
}

fn is_informative(line: &str) -> bool {
    let noise = [
        "? ",
        "RSP:",
        "RAX:",
        "RDX:",
        "RBP:",
        "R10:",
        "R13:",
        "FS:",
        "CS:",
        "CR2:",
        "Code:",
        "Object  ",
        "Redzone",
        "Padding",
        "Modules linked",
        "Hardware name",
        "Tainted:",
        "PGD ",
    ];
    !noise
        .iter()
        .any(|start| line.trim_start().starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_in_brackets_are_no_time() {
        let log = [
            "[Poison overwritten] 0xffff888006530898",
            "BUG kmalloc-64 (Not tainted): Object corrupt",
        ];
        assert_eq!(first_complaint(log).unwrap().what, "a write after free");
    }

    #[test]
    fn the_first_complaint_is_read_without_its_noise() {
        let log = "[  1.0] siw: loaded\n[  2.5] refcount_t: underflow; use-after-free.\n\
                   [  2.5] RAX: 0\n[  2.5]  ? stale+0x1/0x2 [drv]\n[  2.5]  drv_put.isra.0+0x1f/0x40 [drv]\n\
                   [  2.6] ---[ end trace ]---\n[  3.0] Kernel panic";
        let complaint = first_complaint(log.lines()).unwrap();
        assert_eq!((complaint.kind, complaint.lines.len()), (Kind::Warning, 2));
        let frames: Vec<_> = log.lines().filter_map(frame).collect();
        assert_eq!(frames.len(), 1);
        assert_eq!(
            (frames[0].symbol, frames[0].offset),
            ("drv_put.isra.0", 0x1f)
        );
        assert!(first_complaint(["vmalloc error: size 4096, failed to allocate pages"]).is_none());
    }
}
