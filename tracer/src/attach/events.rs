//! Hooks the failures that are no system call.

use std::collections::BTreeMap;

use rdmalab_bpf::{
    Link, Program,
    btf::Types,
    trace::{EventPrograms, Maps, records::*},
};
use rdmatrace_kmod::stack::DISPATCHER;
use rdmatrace_model::record::Missing;

use super::entries::{CM, Wanted};
use crate::{
    error::Result,
    event::counters,
    host::modules::{self, Loaded},
};

const EVENTS: &str = "events";

/// A module, a function of it that only a failure or a change reaches, and its program.
const HOOKS: [(&str, &str, &str); 11] = [
    ("ib_core", "ib_dispatch_event_clients", "on_port_event"),
    (DISPATCHER, "ib_uverbs_qp_event_handler", "on_queue_event"),
    (DISPATCHER, "ib_uverbs_cq_event_handler", "on_queue_event"),
    (DISPATCHER, "ib_uverbs_srq_event_handler", "on_queue_event"),
    (DISPATCHER, "ib_uverbs_wq_event_handler", "on_queue_event"),
    (DISPATCHER, "ib_uverbs_remove_one", "on_removal"),
    (CM, "ucma_event_handler", "on_cm_event"),
    ("rdma_cm", "cma_cm_event_handler", "on_client_event"),
    ("rdma_rxe", "rxe_qp_error", "on_rxe_error"),
    ("siw", "siw_qp_cm_drop", "on_siw_error"),
    ("siw", "siw_qp_event", "on_siw_error"),
];
/// The hooks of these modules see nothing without the module's types, and then that is missing.
const TYPED: [(&str, &str); 3] = [
    ("rdma_rxe", COMPLETIONS),
    ("siw", COMPLETIONS),
    ("rdma_cm", "kernel_clients"),
];
const COMPLETIONS: &str = "completions";

/// The fields, by the module whose types have them.
const PATHS: [(&str, &[(field, &str)]); 5] = [
    (
        "vmlinux",
        &[
            (AT_TASK_PID, "task_struct.tgid"),
            (AT_TASK_COMM, "task_struct.comm"),
            (AT_TASK_CGROUPS, "task_struct.cgroups"),
            (AT_CGROUPS_UNIFIED, "css_set.dfl_cgrp"),
            (AT_CGROUP_NODE, "cgroup.kn"),
            (AT_NODE_ID, "kernfs_node.id"),
            (AT_TASK_SIGNAL, "task_struct.signal"),
            (AT_TASK_STATUS, "task_struct.exit_code"),
            (AT_SIGNAL_LIVE, "signal_struct.live"),
            (AT_SIGNAL_FLAGS, "signal_struct.flags"),
            (AT_SIGNAL_STATUS, "signal_struct.group_exit_code"),
        ],
    ),
    (
        DISPATCHER,
        &[
            (AT_DEVICE_NAME, "ib_device.name"),
            (AT_DEVICE_DRIVER, "ib_device.ops.driver_id"),
            (AT_DEVICE_FILES, "ib_uverbs_device.uverbs_file_list"),
            (AT_DEVICE_INDEX, "ib_device.index"),
            (AT_QP_DEVICE, "ib_qp.device"),
            (AT_QP_NUMBER, "ib_qp.qp_num"),
            (AT_QP_PORT, "ib_qp.port"),
            (AT_QP_TASK, "ib_qp.res.task"),
            (AT_CQ_TASK, "ib_cq.res.task"),
            (AT_SRQ_TASK, "ib_srq.res.task"),
        ],
    ),
    (
        "rdma_cm",
        &[
            (AT_CM_TASK, "rdma_id_private.res.task"),
            (AT_CM_CLIENT, "rdma_id_private.res.kern_name"),
            (AT_CM_PEER, "rdma_cm_id.route.addr.dst_addr"),
        ],
    ),
    (
        "rdma_rxe",
        &[
            (AT_RXE_QP, "rxe_qp.ibqp"),
            (AT_RXE_STATE, "rxe_qp.attr.qp_state"),
            (AT_RXE_PEER, "rxe_qp.pri_av.grh.dgid"),
            (AT_RXE_PEER_QP, "rxe_qp.attr.dest_qp_num"),
            (AT_RXE_SENDS, "rxe_qp.sq.queue"),
            (AT_RXE_RECEIVES, "rxe_qp.rq.queue"),
            (AT_RXE_NEXT_SEND, "rxe_qp.req.wqe_index"),
            (AT_RXE_RESPONDER_STATUS, "rxe_qp.resp.status"),
            (AT_RXE_BUFFER, "rxe_queue.buf"),
            (AT_RXE_LOG_SIZE, "rxe_queue.log2_elem_size"),
            (AT_RXE_MASK, "rxe_queue.index_mask"),
            (AT_RXE_PRODUCER, "rxe_queue_buf.producer_index"),
            (AT_RXE_CONSUMER, "rxe_queue_buf.consumer_index"),
            (AT_RXE_ENTRIES, "rxe_queue_buf.data"),
            (AT_RXE_SEND_STATUS, "rxe_send_wqe.status"),
        ],
    ),
    (
        "siw",
        &[
            (AT_SIW_QP, "siw_qp.base_qp"),
            (AT_SIW_SENDS, "siw_qp.scq"),
            (AT_SIW_RECEIVES, "siw_qp.rcq"),
            (AT_SIW_CQ_ID, "siw_cq.base_cq.res.id"),
            (AT_SIW_ENTRIES, "siw_cq.queue"),
            (AT_SIW_PRODUCER, "siw_cq.cq_put"),
            (AT_SIW_SIZE, "siw_cq.num_cqe"),
            (AT_SIW_ENDPOINT, "siw_qp.cep"),
            (AT_SIW_ID, "siw_cep.cm_id"),
            (AT_SIW_PEER, "iw_cm_id.remote_addr"),
        ],
    ),
];

/// The programs, and what they know of the modules that are loaded.
pub(super) struct Events {
    programs: EventPrograms,
    loaded: BTreeMap<&'static str, Program>,
    known: offsets,
    /// The hook on the end of processes.
    exits: Option<Link>,
    /// The instance of each module whose types were last read, and whether they had every field.
    read: BTreeMap<&'static str, (Option<Loaded>, bool)>,
}

impl Events {
    pub(super) fn new(maps: &Maps) -> Result<Self> {
        let known = offsets {
            at: [-1; FIELDS as usize],
        };
        Ok(Self {
            programs: maps.event_programs(known)?,
            loaded: BTreeMap::new(),
            known,
            exits: None,
            read: BTreeMap::new(),
        })
    }

    /// Adds the hooks to `wanted`. `kernel` is read from its file if it is absent and needed.
    pub(super) fn refresh(
        &mut self,
        kernel: &mut Option<Types>,
        has: impl Fn(&str) -> bool,
        wanted: &mut Wanted,
    ) -> Result<Vec<Missing>> {
        for (name, paths) in PATHS {
            let module = modules::find(name);
            if self.read.get(name).is_some_and(|read| read.0 == module) {
                continue;
            }
            let kernel = match &mut *kernel {
                Some(kernel) => kernel,
                absent => absent.insert(Types::kernel()?),
            };
            // The kernel's types do not describe a module that has none: it may be from another tree.
            let own = module.as_ref().map(|_| kernel.module(name));
            let types = own.as_ref().map_or(Some(&*kernel), |own| own.as_ref().ok());
            let offset = |path| Some(types?.offset(path)? as i32);
            for &(field, path) in paths {
                self.known.at[field as usize] = offset(path).unwrap_or(-1);
            }
            let is_whole = paths
                .iter()
                .all(|&(field, _)| self.known.at[field as usize] >= 0);
            self.read.insert(name, (module, is_whole));
            self.programs.set_offsets(self.known)?;
        }
        let mut missing = Vec::from_iter(counters::uncounted().into_iter().map(|why| Missing {
            what: COMPLETIONS.into(),
            why,
        }));
        if self.exits.is_none() {
            match self
                .programs
                .object
                .attach_raw_tracepoint("on_exit", c"sched_process_exit")
            {
                Ok(link) => self.exits = Some(link),
                Err(error) => missing.push(Missing {
                    what: "processes".into(),
                    ..unavailable(&error.to_string())
                }),
            }
        }
        for (name, function, program) in HOOKS
            .into_iter()
            .filter(|hook| hook.0 == "ib_core" || has(hook.0))
        {
            if let Some((_, what)) = TYPED.iter().find(|it| it.0 == name && !self.read[name].1) {
                missing.push(Missing {
                    what: (*what).into(),
                    why: format!("{name} has no BTF that describes its objects"),
                });
                continue;
            }
            if !self.loaded.contains_key(program) {
                self.loaded
                    .insert(program, self.programs.object.load_kprobe(program)?);
            }
            let module = modules::find(name);
            let place = module
                .as_ref()
                .map_or(function.into(), |_| format!("{name}:{function}"));
            wanted.entry((module, program)).or_default().push(place);
        }
        missing.dedup();
        Ok(missing)
    }

    pub(super) fn program(&self, name: &str) -> Option<&Program> {
        self.loaded.get(name)
    }
}

/// What is missing if the programs cannot be had.
pub(super) fn unavailable(why: &str) -> Missing {
    Missing {
        what: EVENTS.into(),
        why: why.lines().next().unwrap_or_default().into(),
    }
}

/// What is missing for the probes that the kernel refused.
pub(super) fn unhooked(is_refused: impl Fn(&str) -> bool) -> impl Iterator<Item = Missing> {
    HOOKS
        .into_iter()
        .filter(move |hook| is_refused(hook.1))
        .map(|hook| unavailable(&format!("{} cannot be hooked", hook.1)))
}
