/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads an rdma_cm command back from user memory, once it has failed. */
#pragma once

#include "trace_state.h"

#include <rdma/rdma_user_cm.h>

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

static __always_inline __u32 read_cm_write(struct call *call, struct file *opened, __u64 address)
{
	call->command.route = ROUTE_CM;
	call->command.method = USER_FIELD(address, rdma_ucm_cmd_hdr, cmd);
	if (BPF_CORE_READ(opened, f_flags) & O_NONBLOCK)
		call->command.flags = COMMAND_NONBLOCKING;
	return read_cm_command(call, address + sizeof(struct rdma_ucm_cmd_hdr));
}
