//! Every cause that the tracer knows. The first whose check passes is given.

use libc::{
    EADDRINUSE, EADDRNOTAVAIL, EAGAIN, EBUSY, EFAULT, EHOSTUNREACH, EINVAL, EMFILE, ENETUNREACH,
    ENODATA, ENODEV, ENOMEM, EPERM, ETIMEDOUT,
};

use super::{Cause, checks};

pub static CAUSES: &[Cause] = &[
    Cause {
        name: "firmware_refused",
        errnos: &[],
        check: checks::firmware_refused,
        remedy: "give the vendor the opcode and syndrome; status 0x8 or 0xf means that the NIC ran out of a resource, so use fewer or smaller objects",
    },
    Cause {
        name: "memlock_zero",
        errnos: &[EPERM],
        check: checks::memlock_zero,
        remedy: "allow locked memory: `ulimit -l unlimited`, LimitMEMLOCK=infinity for a service, or CAP_IPC_LOCK for a container",
    },
    Cause {
        name: "memlock_limit",
        errnos: &[ENOMEM],
        check: checks::memlock_limit,
        remedy: "raise the locked-memory limit: `ulimit -l unlimited`, LimitMEMLOCK=infinity for a service, or CAP_IPC_LOCK for a container",
    },
    Cause {
        name: "read_only_buffer",
        errnos: &[EFAULT],
        check: checks::read_only_buffer,
        remedy: "map the buffer writable, or register it without write access",
    },
    Cause {
        name: "hole_in_buffer",
        errnos: &[EFAULT],
        check: checks::hole_in_buffer,
        remedy: "register mapped memory only: check the length, and whether part of the buffer was freed",
    },
    Cause {
        name: "inaccessible_buffer",
        errnos: &[EFAULT],
        check: checks::inaccessible_buffer,
        remedy: "the range is reserved but not host memory, as GPU memory is: load nvidia_peermem or use ibv_reg_dmabuf_mr; else mprotect it",
    },
    Cause {
        name: "device_memory",
        errnos: &[EFAULT],
        check: checks::device_memory,
        remedy: "the range maps a device: load its peer-memory module, or use ibv_reg_dmabuf_mr",
    },
    Cause {
        name: "access_flags",
        errnos: &[EINVAL],
        check: checks::access_flags,
        remedy: "add IBV_ACCESS_LOCAL_WRITE, which remote writes and atomics need",
    },
    Cause {
        name: "cgroup_limit",
        errnos: &[EAGAIN],
        check: checks::cgroup_limit,
        remedy: "raise rdma.max in the job's cgroup or its parents, or use fewer objects",
    },
    Cause {
        name: "descriptor_limit",
        errnos: &[EMFILE],
        check: checks::descriptor_limit,
        remedy: "raise `ulimit -n`, or close unused devices and channels",
    },
    Cause {
        name: "invalid_port",
        errnos: &[EINVAL],
        check: checks::invalid_port,
        remedy: "use a port that `ibv_devinfo` lists; they count from 1",
    },
    Cause {
        name: "missing_grh",
        errnos: &[EINVAL],
        check: checks::missing_grh,
        remedy: "RoCE needs a global route: set is_global and a GID index (perftest -x, NCCL_IB_GID_INDEX)",
    },
    Cause {
        name: "empty_gid_slot",
        errnos: &[ENODATA],
        check: checks::empty_gid_slot,
        remedy: "pick a GID index that is in use (`ibv_devinfo -v`); indices move when addresses change",
    },
    Cause {
        name: "gid_index_beyond_table",
        errnos: &[EINVAL],
        check: checks::gid_index_beyond_table,
        remedy: "pick a GID index that `ibv_devinfo -v` lists",
    },
    Cause {
        name: "peer_gid_empty",
        errnos: &[EINVAL, ENETUNREACH, ETIMEDOUT],
        check: checks::peer_gid_empty,
        remedy: "the peer sent an empty GID: fix the GID index on the other host",
    },
    Cause {
        name: "gid_family_mismatch",
        errnos: &[EINVAL],
        check: checks::gid_family_mismatch,
        remedy: "one side's GID is IPv4 and the other's IPv6: pick GID indices of one family",
    },
    Cause {
        name: "foreign_gid",
        errnos: &[ENODEV],
        check: checks::foreign_gid,
        remedy: "the GID's interface is in another network namespace: pick an index of this container's own",
    },
    Cause {
        name: "silent_neighbour",
        errnos: &[ETIMEDOUT],
        check: checks::silent_neighbour,
        remedy: "the peer or gateway does not answer ARP or neighbour discovery: ping it from this interface, and check link, VLAN and subnet",
    },
    Cause {
        name: "no_route",
        errnos: &[ENETUNREACH, EHOSTUNREACH],
        check: checks::no_route,
        remedy: "add a route to the peer through this interface (`ip route get PEER`), or pick a GID on its subnet",
    },
    Cause {
        name: "invalid_qp_transition",
        errnos: &[EINVAL],
        check: checks::invalid_qp_transition,
        remedy: "go RESET, INIT, RTR, RTS in order, with the attribute mask that ibv_modify_qp(3) lists for each step",
    },
    Cause {
        name: "device_limit",
        errnos: &[EINVAL, ENOMEM],
        check: checks::device_limit,
        remedy: "ask for no more than the device supports (`ibv_devinfo -v`)",
    },
    Cause {
        name: "object_in_use",
        errnos: &[EBUSY, EINVAL],
        check: checks::object_in_use,
        remedy: "destroy the objects that use it first",
    },
    Cause {
        name: "address_in_use",
        errnos: &[EADDRINUSE, EADDRNOTAVAIL],
        check: checks::address_in_use,
        remedy: "use another port, or stop its holder (`rdma resource show cm_id`)",
    },
    Cause {
        name: "address_not_rdma",
        errnos: &[EADDRNOTAVAIL, ENODEV],
        check: checks::address_not_rdma,
        remedy: "bind to an address of this host whose interface has an RDMA device (`rdma link`)",
    },
];
