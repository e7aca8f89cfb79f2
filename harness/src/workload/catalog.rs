//! The workloads, by name.

use super::{
    exhausted, lifecycle, misuse, pair, probing,
    session::{Outcome, Session},
    transfer,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// No call fails unless a fault is injected.
    Healthy,
    /// A call fails with no help from the injector.
    Failing,
    /// Calls fail as they do when a library probes for a feature.
    Probing,
    /// Healthy, and run by two hosts together.
    Paired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quirk {
    /// It changes something that the threads of a process share.
    OneThread,
    /// Its cgroup allows one RDMA object.
    OneObject,
    /// Calls that end alike are counted instead of listed.
    Storm,
}

type Pass = fn(&Session) -> Outcome;

pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub(super) quirk: Option<Quirk>,
    pub(crate) pass: Pass,
}

impl Workload {
    const fn new(name: &'static str, kind: Kind, pass: Pass) -> Self {
        Self {
            name,
            kind,
            quirk: None,
            pass,
        }
    }

    const fn with(mut self, quirk: Quirk) -> Self {
        self.quirk = Some(quirk);
        self
    }
}

const fn healthy(name: &'static str, pass: Pass) -> Workload {
    Workload::new(name, Kind::Healthy, pass)
}

const fn failing(name: &'static str, pass: Pass) -> Workload {
    Workload::new(name, Kind::Failing, pass)
}

static ALL: &[Workload] = &[
    healthy("device", lifecycle::device),
    healthy("pd", lifecycle::pd),
    healthy("mr", lifecycle::mr),
    healthy("cq", lifecycle::cq),
    healthy("cq_resize", lifecycle::cq_resize),
    healthy("channel", lifecycle::channel),
    healthy("srq", lifecycle::srq),
    healthy("srq_resize", lifecycle::srq_resize),
    healthy("ah", lifecycle::ah),
    healthy("qp", lifecycle::qp),
    healthy("multicast", lifecycle::multicast),
    healthy("mw", transfer::mw),
    healthy("cm", transfer::cm),
    healthy("send", transfer::send),
    healthy("write", transfer::write),
    healthy("read", transfer::read),
    healthy("atomic", transfer::atomic),
    healthy("ud", transfer::ud),
    Workload::new(pair::NAME, Kind::Paired, pair::pair),
    failing("memlock_limit", exhausted::memlock_limit),
    failing("memlock_zero", exhausted::memlock_zero),
    failing("read_only_buffer", exhausted::read_only_buffer),
    failing("buffer_hole", exhausted::buffer_hole).with(Quirk::OneThread),
    failing("unmapped_buffer", exhausted::unmapped_buffer).with(Quirk::OneThread),
    failing("remote_write_only", exhausted::remote_write_only),
    failing("descriptor_limit", exhausted::descriptor_limit).with(Quirk::OneThread),
    failing("inline_beyond_limit", exhausted::inline_beyond_limit),
    failing("qp_beyond_limit", exhausted::qp_beyond_limit),
    failing("sge_beyond_limit", exhausted::sge_beyond_limit),
    failing("cq_beyond_limit", exhausted::cq_beyond_limit),
    failing("srq_beyond_limit", exhausted::srq_beyond_limit),
    failing("pd_in_use", misuse::pd_in_use),
    failing("cq_in_use", misuse::cq_in_use),
    failing("srq_in_use", misuse::srq_in_use),
    failing("bad_transition", misuse::bad_transition),
    failing("missing_attribute", misuse::missing_attribute),
    failing("bad_port", misuse::bad_port),
    failing("gid_index_beyond_table", misuse::gid_index_beyond_table),
    failing("empty_gid_slot", misuse::empty_gid_slot),
    failing("empty_peer_gid", misuse::empty_peer_gid),
    failing("no_grh", misuse::no_grh),
    failing("silent_neighbour", misuse::silent_neighbour),
    failing("no_route", misuse::no_route),
    failing("address_in_use", misuse::address_in_use),
    failing("address_not_available", misuse::address_not_available),
    failing("cgroup_limit", lifecycle::mr).with(Quirk::OneObject),
    failing("storm", exhausted::cq_beyond_limit).with(Quirk::Storm),
    Workload::new("inline_probe", Kind::Probing, probing::inline_probe),
    Workload::new("dmabuf_probe", Kind::Probing, probing::dmabuf_probe),
    Workload::new("ece_probe", Kind::Probing, probing::ece_probe),
];

pub fn all() -> &'static [Workload] {
    ALL
}

pub fn find(name: &str) -> Option<&'static Workload> {
    all().iter().find(|workload| workload.name == name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().iter().map(|workload| workload.name)
}
