//! The workloads, by name.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No call fails unless a fault is injected.
    Healthy,
    /// A call fails with no help from the injector.
    Failing,
    /// Calls fail as they do when a library probes for a feature.
    Probing,
}

pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub(super) single_threaded: bool,
}

pub fn all() -> &'static [Workload] {
    &[]
}

pub fn find(name: &str) -> Option<&'static Workload> {
    all().iter().find(|workload| workload.name == name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().iter().map(|workload| workload.name)
}
