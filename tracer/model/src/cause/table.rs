//! Every cause that the tracer knows. The first whose check passes is given.

use libc::{
    EADDRINUSE, EADDRNOTAVAIL, EAGAIN, EBUSY, EFAULT, EHOSTUNREACH, EINVAL, EMFILE, ENETUNREACH,
    ENODATA, ENODEV, ENOMEM, EPERM, ETIMEDOUT,
};

use super::entry::Cause;

const REGISTERING: &[&str] = &["reg_mr", "rereg_mr"];
/// Hardware drivers pin the buffers of queues too.
const PINNING: &[&str] = &[
    "reg_mr",
    "rereg_mr",
    "create_cq",
    "create_qp",
    "create_srq",
    "resize_cq",
];
const CREATING: &[&str] = &[
    "reg_mr",
    "create_qp",
    "create_cq",
    "create_srq",
    "create_ah",
    "alloc_pd",
    "open_device",
];
const OPENING: &[&str] = &[
    "create_comp_channel",
    "open_device",
    "rdma_create_event_channel",
];
const ADDRESSING: &[&str] = &["modify_qp", "create_ah"];
const RESOLVING: &[&str] = &[
    "modify_qp",
    "create_ah",
    "rdma_resolve_addr",
    "CM_ADDR_ERROR",
];
/// Resolving binds too, if it is given a source address.
const BINDING: &[&str] = &["rdma_bind_addr", "rdma_listen", "rdma_resolve_addr"];

/// The causes that the tracer can prove, in the order in which it tests them.
pub static CAUSES: &[Cause] = &[
    Cause {
        name: "firmware_refused",
        shows_in: &[],
        errnos: &[],
        confirm: "`dmesg | grep mlx5_cmd` shows a failed command, or rdmatrace does where dmesg is silent",
        remedy: "give the vendor the opcode and syndrome; status 0x8 or 0xf means that the NIC ran out of a resource, so use fewer or smaller objects",
    },
    Cause {
        name: "firmware_timeout",
        shows_in: &[],
        errnos: &[ETIMEDOUT, libc::ECANCELED, EBUSY],
        confirm: "`dmesg | grep mlx5_core` shows a command and `timeout`",
        remedy: "firmware did not answer a command in time: save `devlink health show`, and reset the device if it recurs",
    },
    Cause {
        name: "firmware_down",
        shows_in: &[],
        errnos: &[libc::ENOLINK, libc::ENXIO, libc::EIO],
        confirm: "`dmesg | grep mlx5_core` shows a fatal error or a reset",
        remedy: "the device failed or was reset, and its objects are gone: save `devlink health show`, and restart the job once it is back",
    },
    Cause {
        name: "firmware_undelivered",
        shows_in: &[],
        errnos: &[libc::EIO, libc::EBADR, EFAULT, EINVAL, libc::ENOMSG],
        confirm: "with dynamic debug on for mlx5_core's cmd.c, dmesg shows a delivery status",
        remedy: "a command did not reach firmware: look for PCIe and IOMMU errors in dmesg, and give the vendor the opcode",
    },
    Cause {
        name: "umr_failed",
        shows_in: REGISTERING,
        errnos: &[EFAULT],
        confirm: "`dmesg | grep 'reg umr failed'` shows a line",
        remedy: "the NIC failed the work request that sets up the memory key, and the buffer is not to blame: give the vendor the completion that dmesg shows",
    },
    Cause {
        name: "memlock_zero",
        shows_in: PINNING,
        errnos: &[EPERM],
        confirm: "`grep 'locked memory' /proc/PID/limits`, inside the job, shows 0",
        remedy: "allow locked memory: `ulimit -l unlimited`, LimitMEMLOCK=infinity for a service, or CAP_IPC_LOCK for a container",
    },
    Cause {
        name: "memlock_limit",
        shows_in: PINNING,
        errnos: &[ENOMEM],
        confirm: "`grep 'locked memory' /proc/PID/limits`, inside the job and not in a login shell, shows a number",
        remedy: "raise the locked-memory limit: `ulimit -l unlimited`, LimitMEMLOCK=infinity for a service, or CAP_IPC_LOCK for a container",
    },
    Cause {
        name: "read_only_buffer",
        shows_in: REGISTERING,
        errnos: &[EFAULT],
        confirm: "the buffer's line in /proc/PID/maps reads `r--`",
        remedy: "map the buffer writable, or register it without write access",
    },
    Cause {
        name: "hole_in_buffer",
        shows_in: REGISTERING,
        errnos: &[EFAULT],
        confirm: "/proc/PID/maps has a gap between the buffer's start and its end",
        remedy: "register mapped memory only: check the length, and whether part of the buffer was freed",
    },
    Cause {
        name: "inaccessible_buffer",
        shows_in: REGISTERING,
        errnos: &[EFAULT],
        confirm: "the buffer's line in /proc/PID/maps reads `---`, and `lsmod | grep peer` shows nothing",
        remedy: "the range is reserved but not host memory, as GPU memory is: load nvidia_peermem or use ibv_reg_dmabuf_mr; else mprotect it",
    },
    Cause {
        name: "device_memory",
        shows_in: REGISTERING,
        errnos: &[EFAULT],
        confirm: "the buffer's line in /proc/PID/maps names a file in /dev",
        remedy: "the range maps a device: load its peer-memory module, or use ibv_reg_dmabuf_mr",
    },
    Cause {
        name: "access_flags",
        shows_in: REGISTERING,
        errnos: &[EINVAL],
        confirm: "the access flags have bit 0x2 or 0x8, and not 0x1",
        remedy: "add IBV_ACCESS_LOCAL_WRITE, which remote writes and atomics need",
    },
    Cause {
        name: "cgroup_limit",
        shows_in: CREATING,
        errnos: &[EAGAIN],
        confirm: "rdma.current has reached rdma.max, in the job's cgroup or one above it",
        remedy: "raise rdma.max in the job's cgroup or its parents, or use fewer objects",
    },
    Cause {
        name: "descriptor_limit",
        shows_in: OPENING,
        errnos: &[EMFILE],
        confirm: "`ls /proc/PID/fd | wc -l` is at the limit for open files in /proc/PID/limits",
        remedy: "raise `ulimit -n`, or close unused devices and channels",
    },
    Cause {
        name: "invalid_port",
        shows_in: &["modify_qp", "create_ah", "query_port"],
        errnos: &[EINVAL],
        confirm: "`ibv_devinfo` does not list the port that the job names",
        remedy: "use a port that `ibv_devinfo` lists; they count from 1",
    },
    Cause {
        name: "missing_grh",
        shows_in: ADDRESSING,
        errnos: &[EINVAL],
        confirm: "`ibv_devinfo` says Ethernet, and the job was given no GID index",
        remedy: "RoCE needs a global route: set is_global and a GID index (perftest -x, NCCL_IB_GID_INDEX)",
    },
    Cause {
        name: "empty_gid_slot",
        shows_in: &["modify_qp", "create_ah", "query_gid"],
        errnos: &[ENODATA],
        confirm: "/sys/class/infiniband/DEVICE/ports/PORT/gids/INDEX, read inside the job, is all zeros",
        remedy: "pick a GID index that is in use (`ibv_devinfo -v`); indices move when addresses change",
    },
    Cause {
        name: "gid_index_beyond_table",
        shows_in: &["modify_qp", "create_ah", "query_gid"],
        errnos: &[EINVAL],
        confirm: "/sys/class/infiniband/DEVICE/ports/PORT/gids has no file for the index",
        remedy: "pick a GID index that `ibv_devinfo -v` lists",
    },
    Cause {
        name: "peer_gid_empty",
        shows_in: ADDRESSING,
        errnos: &[EINVAL, ENETUNREACH, ETIMEDOUT],
        confirm: "the GID at the job's index is all zeros on the other host",
        remedy: "the peer sent an empty GID: fix the GID index on the other host",
    },
    Cause {
        name: "gid_family_mismatch",
        shows_in: ADDRESSING,
        errnos: &[EINVAL],
        confirm: "at the job's index, one host's GID starts with ::ffff: and the other's does not",
        remedy: "one side's GID is IPv4 and the other's IPv6: pick GID indices of one family",
    },
    Cause {
        name: "foreign_gid",
        shows_in: ADDRESSING,
        errnos: &[ENODEV],
        confirm: "`ip link`, inside the container, lacks the interface in ports/PORT/gid_attrs/ndevs/INDEX",
        remedy: "the GID's interface is in another network namespace: pick an index of this container's own",
    },
    Cause {
        name: "link_lost",
        shows_in: &["RETRY_EXC_ERR", "PORT_ERR"],
        errnos: &[ENETUNREACH, EHOSTUNREACH, ETIMEDOUT, libc::ENETDOWN],
        confirm: "link_downed in ports/PORT/counters or hw_counters rose, on either host or a switch between",
        remedy: "repair the link; to ride out a flap, raise the QP's timeout (NCCL_IB_TIMEOUT, UCX_RC_TIMEOUT)",
    },
    Cause {
        name: "silent_neighbour",
        shows_in: RESOLVING,
        errnos: &[ETIMEDOUT],
        confirm: "`ip neigh` shows the peer or its gateway as FAILED or INCOMPLETE after a ping from the GID's interface",
        remedy: "the peer or gateway does not answer ARP or neighbour discovery: ping it from this interface, and check link, VLAN and subnet",
    },
    Cause {
        name: "no_route",
        shows_in: RESOLVING,
        errnos: &[ENETUNREACH, EHOSTUNREACH],
        confirm: "`ip route get PEER oif INTERFACE` says that the network is unreachable",
        remedy: "add a route to the peer through this interface (`ip route get PEER`), or pick a GID on its subnet",
    },
    Cause {
        name: "invalid_qp_transition",
        shows_in: &["modify_qp"],
        errnos: &[EINVAL],
        confirm: "ibv_query_qp, just before the call, gives a state that the new one cannot follow",
        remedy: "go RESET, INIT, RTR, RTS in order, with the attribute mask that ibv_modify_qp(3) lists for each step",
    },
    Cause {
        name: "device_limit",
        shows_in: &["create_qp", "create_cq", "create_srq", "resize_cq"],
        errnos: &[EINVAL, ENOMEM],
        confirm: "a size in the request is above its max_ line in `ibv_devinfo -v`, or the call works with no inline data",
        remedy: "ask for no more than the device supports (`ibv_devinfo -v`)",
    },
    Cause {
        name: "object_in_use",
        shows_in: &["dealloc_pd", "destroy_cq", "destroy_srq"],
        errnos: &[EBUSY, EINVAL],
        confirm: "`rdma resource show qp` or `mr` still lists a user of it",
        remedy: "destroy the objects that use it first",
    },
    Cause {
        name: "address_in_use",
        shows_in: BINDING,
        errnos: &[EADDRINUSE, EADDRNOTAVAIL],
        confirm: "`rdma resource show cm_id` lists the port",
        remedy: "use another port, or stop its holder (`rdma resource show cm_id`)",
    },
    Cause {
        name: "address_not_rdma",
        shows_in: &[
            "rdma_bind_addr",
            "rdma_listen",
            "rdma_resolve_addr",
            "CM_ADDR_ERROR",
        ],
        errnos: &[EADDRNOTAVAIL, ENODEV],
        confirm: "the interface that `ip address` gives for the address is not in `rdma link`",
        remedy: "use an address whose interface has an RDMA device (`rdma link`)",
    },
];
