//! Where a failure began.

use std::sync::Arc;

/// What is known of why the origin failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// Only its result, in its caller.
    FromOutside,
    /// It ran, and a call of its own failed, or it cannot be told which of several things did.
    Running,
    /// It ran, and failed a check of its own.
    Deciding,
}

/// The function in which a failure began, and its callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The origin, then its callers.
    pub chain: Vec<Arc<str>>,
    pub seen: Seen,
    pub in_driver: bool,
    /// The first probe that the failure passed.
    pub parted_at: Option<Arc<str>>,
    pub source_line: Option<Arc<str>>,
}
