//! One entry of the catalogue.

/// A reason for an RDMA failure, with its remedy.
pub struct Cause {
    pub name: &'static str,
    /// The verbs, completion statuses, events and other kinds of failure in which users meet it. Empty means any verb.
    pub shows_in: &'static [&'static str],
    /// The errnos that it can give. Empty means any.
    pub errnos: &'static [i32],
    /// How a person tells it from the causes that look alike.
    pub confirm: &'static str,
    pub remedy: &'static str,
}
