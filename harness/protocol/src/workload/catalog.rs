//! The workloads, by name.

use crate::{error::Result, words::did_you_mean};

/// Whether a workload's calls fail by themselves.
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

/// What sets a workload apart from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// It changes something that the threads of a process share.
    OneThread,
    /// Its cgroup allows one RDMA object.
    OneObject,
    /// Calls that end alike are counted instead of listed.
    Storm,
}

/// A built-in workload.
pub struct Workload {
    pub name: &'static str,
    pub kind: Kind,
    pub quirk: Option<Quirk>,
}

/// Gives the macro `$take` every workload: its name, kind and quirk, and the function in the
/// agent's `workload` module that makes one pass. A new workload is a row here.
#[macro_export]
macro_rules! workloads {
    ($take:ident) => {
        $take! {
            "device": Healthy => lifecycle::device,
            "pd": Healthy => lifecycle::pd,
            "mr": Healthy => lifecycle::mr,
            "cq": Healthy => lifecycle::cq,
            "cq_resize": Healthy => lifecycle::cq_resize,
            "channel": Healthy => lifecycle::channel,
            "srq": Healthy => lifecycle::srq,
            "srq_resize": Healthy => lifecycle::srq_resize,
            "ah": Healthy => lifecycle::ah,
            "qp": Healthy => lifecycle::qp,
            "raw_qp": Healthy => lifecycle::raw_qp,
            "multicast": Healthy => lifecycle::multicast,
            "mw": Healthy => transfer::mw,
            "cm": Healthy => transfer::cm,
            "send": Healthy => transfer::send,
            "write": Healthy => transfer::write,
            "read": Healthy => transfer::read,
            "atomic": Healthy => transfer::atomic,
            "ud": Healthy => transfer::ud,
            "pair": Paired => pair::pair,
            "memlock_limit": Failing => exhausted::memlock_limit,
            "memlock_zero": Failing => exhausted::memlock_zero,
            "read_only_buffer": Failing => exhausted::read_only_buffer,
            "buffer_hole": Failing + OneThread => exhausted::buffer_hole,
            "unmapped_buffer": Failing + OneThread => exhausted::unmapped_buffer,
            "remote_write_only": Failing => exhausted::remote_write_only,
            "descriptor_limit": Failing + OneThread => exhausted::descriptor_limit,
            "inline_beyond_limit": Failing => exhausted::inline_beyond_limit,
            "qp_beyond_limit": Failing => exhausted::qp_beyond_limit,
            "sge_beyond_limit": Failing => exhausted::sge_beyond_limit,
            "cq_beyond_limit": Failing => exhausted::cq_beyond_limit,
            "srq_beyond_limit": Failing => exhausted::srq_beyond_limit,
            "pd_in_use": Failing => misuse::pd_in_use,
            "cq_in_use": Failing => misuse::cq_in_use,
            "srq_in_use": Failing => misuse::srq_in_use,
            "bad_transition": Failing => misuse::bad_transition,
            "missing_attribute": Failing => misuse::missing_attribute,
            "bad_port": Failing => misuse::bad_port,
            "gid_index_beyond_table": Failing => misuse::gid_index_beyond_table,
            "empty_gid_slot": Failing => misuse::empty_gid_slot,
            "empty_peer_gid": Failing => misuse::empty_peer_gid,
            "no_grh": Failing => misuse::no_grh,
            "silent_neighbour": Failing => misuse::silent_neighbour,
            "no_route": Failing => misuse::no_route,
            "address_in_use": Failing => misuse::address_in_use,
            "address_not_available": Failing => misuse::address_not_available,
            "cgroup_limit": Failing + OneObject => lifecycle::mr,
            "storm": Failing + Storm => exhausted::cq_beyond_limit,
            "query_storm": Failing + Storm => misuse::gid_index_beyond_table,
            "inline_probe": Probing => probing::inline_probe,
            "dmabuf_probe": Probing => probing::dmabuf_probe,
            "ece_probe": Probing => probing::ece_probe,
        }
    };
}

macro_rules! describe {
    ($($name:literal: $kind:ident $(+ $quirk:ident)? => $module:ident::$pass:ident,)*) => {
        static ALL: &[Workload] = &[$(Workload {
            name: $name,
            kind: Kind::$kind,
            quirk: [$(Some(Quirk::$quirk),)? None][0],
        }),*];
    };
}
workloads!(describe);

/// Every built-in workload.
pub fn all() -> &'static [Workload] {
    ALL
}

/// The workload of this name.
pub fn find(name: &str) -> Option<&'static Workload> {
    all().iter().find(|workload| workload.name == name)
}

/// The names of all workloads.
pub fn names() -> impl Iterator<Item = &'static str> {
    all().iter().map(|workload| workload.name)
}

/// Gives the name back, or the nearest ones if it is unknown.
pub fn known_workload(name: &str) -> Result<String, String> {
    if find(name).is_some() {
        return Ok(name.to_owned());
    }
    let hint = match did_you_mean(name, names()) {
        none if none.is_empty() => {
            let names: Vec<_> = names().collect();
            format!("; there are {}", names.join(", "))
        }
        hint => hint,
    };
    Err(format!("unknown workload `{name}`{hint}"))
}
