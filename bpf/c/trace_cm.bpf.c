// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The system calls of rdma_ucm. Its types are in another module's BTF, hence another object. */
#include "trace_finish.h"

#include <rdma/rdma_user_cm.h>

#define MAX_IDS 4096
#define AF_INET 2

static __always_inline void read_address(struct request *request, __u64 at)
{
	struct sockaddr_in6 address = {};

	READ_USER(address, at);
	request->family = address.sin6_family;
	request->ip_port = bpf_ntohs(address.sin6_port);
	if (address.sin6_family == AF_INET)
		__builtin_memcpy(request->address, &address.sin6_flowinfo, 4);
	else
		__builtin_memcpy(request->address, &address.sin6_addr, sizeof(request->address));
}

/* Returns the cm id that the command is about, or -1. */
static __always_inline __u32 read_cm_command(struct call *call, __u64 body)
{
#define ID(type) USER_FIELD(body, rdma_ucm_##type, id)
#define ADDRESS(type, member) \
	read_address(&call->request, body + __builtin_offsetof(struct rdma_ucm_##type, member))
	switch (call->command.method) {
	case RDMA_USER_CM_CMD_BIND_IP: ADDRESS(bind_ip, addr); return ID(bind_ip);
	case RDMA_USER_CM_CMD_BIND: ADDRESS(bind, addr); return ID(bind);
	case RDMA_USER_CM_CMD_RESOLVE_IP: ADDRESS(resolve_ip, dst_addr); return ID(resolve_ip);
	case RDMA_USER_CM_CMD_RESOLVE_ADDR: ADDRESS(resolve_addr, dst_addr); return ID(resolve_addr);
	case RDMA_USER_CM_CMD_RESOLVE_ROUTE: return ID(resolve_route);
	case RDMA_USER_CM_CMD_QUERY_ROUTE:
	case RDMA_USER_CM_CMD_QUERY: return ID(query);
	case RDMA_USER_CM_CMD_CONNECT: return ID(connect);
	case RDMA_USER_CM_CMD_LISTEN: return ID(listen);
	case RDMA_USER_CM_CMD_ACCEPT: return ID(accept);
	case RDMA_USER_CM_CMD_REJECT: return ID(reject);
	case RDMA_USER_CM_CMD_DISCONNECT: return ID(disconnect);
	case RDMA_USER_CM_CMD_INIT_QP_ATTR: return ID(init_qp_attr);
	case RDMA_USER_CM_CMD_SET_OPTION: return ID(set_option);
	case RDMA_USER_CM_CMD_NOTIFY: return ID(notify);
	case RDMA_USER_CM_CMD_JOIN_IP_MCAST: return ID(join_ip_mcast);
	case RDMA_USER_CM_CMD_JOIN_MCAST: return ID(join_mcast);
	case RDMA_USER_CM_CMD_DESTROY_ID: return ID(destroy_id);
	default: return -1;
	}
}

struct id_walk {
	struct list_head *head, *node;
	struct ib_device *device;
	__u32 id;
};

static long find_device(__u32 index, struct id_walk *walk)
{
	struct list_head *last = walk->node, *node = BPF_CORE_READ(last, next);
	struct ucma_context *context = CONTAINER(node, struct ucma_context, list);

	walk->node = node;
	if (!node || node == walk->head)
		return 1;
	if (BPF_CORE_READ(context, id) != walk->id)
		return 0;
	walk->device = BPF_CORE_READ(context, cm_id, device);
	return 1;
}

static __noinline int report_cm_write(__u64 *arguments)
{
	struct thread *thread = begin_report(write_result(arguments[4], arguments[2]));
	struct file *opened = (struct file *)arguments[0];
	struct ucma_file *file = BPF_CORE_READ(opened, private_data);
	struct list_head *head = __builtin_preserve_access_index(&file->ctx_list);
	struct id_walk walk = { head, head };
	struct call *call;

	if (!thread)
		return 0;
	call = &thread->call;
	call->file = (__u64)file;
	call->command.route = ROUTE_CM;
	call->command.method = USER_FIELD(arguments[1], rdma_ucm_cmd_hdr, cmd);
	if (BPF_CORE_READ(opened, f_flags) & O_NONBLOCK)
		call->command.flags = COMMAND_NONBLOCKING;
	walk.id = read_cm_command(call, arguments[1] + sizeof(struct rdma_ucm_cmd_hdr));
	bpf_loop(walk.id == -1 ? 0 : MAX_IDS, find_device, &walk, 0);
	describe_device(call, walk.device);
	return finish_report(thread);
}

SEC("fexit/ucma_write")
int cm_write_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY(arguments[4] == arguments[2]);
	return report_cm_write(arguments);
}

SEC("fexit/ucma_open")
int cm_open_exit(__u64 *arguments)
{
	struct thread *thread;

	LEAVE_IF_HEALTHY(!(int)arguments[2]);
	thread = begin_report((int)arguments[2]);
	if (!thread)
		return 0;
	thread->call.command.route = ROUTE_CM_OPEN;
	return finish_report(thread);
}
