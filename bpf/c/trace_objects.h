/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Captures cgroup limits and the users of an object. It needs the types of the RDMA core. */
#pragma once

#include "trace_evidence.h"

#define MAX_OBJECTS 65536
#define MAX_CGROUP_POOLS 256
#define XA_CHUNK_BITS 6

struct pool_walk {
	struct circumstances *now;
	struct rdmacg_device *device;
	struct rdma_cgroup *cgroup;
	struct list_head *node;
};

static __always_inline void note_limit(__s32 *limit, __s32 most, __s32 used)
{
	if (used >= most)
		*limit = most;
}

/* Visits one pool, or goes on to the parent cgroup. */
static long read_pool(__u32 index, struct pool_walk *walk)
{
	struct rdma_cgroup *cgroup = walk->cgroup;
	struct list_head *head = __builtin_preserve_access_index(&cgroup->rpools);
	struct list_head *last = walk->node ?: head;
	struct list_head *node = BPF_CORE_READ(last, next);
	struct rdmacg_resource_pool *pool = CONTAINER(node, struct rdmacg_resource_pool, cg_node);

	walk->node = node;
	if (node == head) {
		walk->cgroup = (void *)BPF_CORE_READ((struct cgroup_subsys_state *)cgroup, parent);
		walk->node = NULL;
	} else if (BPF_CORE_READ(pool, device) == walk->device) {
		note_limit(&walk->now->cgroup_handle_limit, BPF_CORE_READ(pool, resources[0].max),
			   BPF_CORE_READ(pool, resources[0].usage));
		note_limit(&walk->now->cgroup_object_limit, BPF_CORE_READ(pool, resources[1].max),
			   BPF_CORE_READ(pool, resources[1].usage));
	}
	return !node || !walk->cgroup;
}

static __noinline void read_cgroup_limits(struct circumstances *now, struct ib_device *device)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct css_set *set = BPF_CORE_READ(task, cgroups);
	struct pool_walk walk = { now };
	void **states;

	if (!bpf_core_field_exists(device->cg_device))
		return;
	walk.device = __builtin_preserve_access_index(&device->cg_device);
	states = (void **)__builtin_preserve_access_index(&set->subsys);
	bpf_probe_read_kernel(&walk.cgroup, sizeof(walk.cgroup),
			      states + bpf_core_enum_value(enum cgroup_subsys_id, rdma_cgrp_id));
	bpf_loop(MAX_CGROUP_POOLS, read_pool, &walk, 0);
}

/* NULL unless the handle names an object of this type. A freed handle is soon another's. */
static __always_inline void *object_of_handle(struct ib_uverbs_file *file, __u32 handle, __u32 type)
{
	struct ib_uobject *found;
	__u64 entry = (__u64)BPF_CORE_READ(file, idr.xa_head);

	/* An entry that ends in binary 10 is an inner node of the xarray. */
	for (int level = 0; level < 4 && (entry & 3) == 2; level++) {
		struct xa_node *node = (void *)(entry - 2);
		__u64 *slots = (void *)__builtin_preserve_access_index(&node->slots);
		__u32 index = handle >> (BPF_CORE_READ(node, shift) & 31) & ((1 << XA_CHUNK_BITS) - 1);

		bpf_probe_read_kernel(&entry, sizeof(entry), slots + index);
	}
	found = (void *)entry;
	if (BPF_CORE_READ(found, id) != handle || BPF_CORE_READ(found, uapi_object, id) != type)
		return NULL;
	return BPF_CORE_READ(found, object);
}

struct user_walk {
	struct circumstances *now;
	struct list_head *head, *node;
	void *used;
};

static long count_user(__u32 index, struct user_walk *walk)
{
	struct list_head *last = walk->node, *node = BPF_CORE_READ(last, next);
	struct ib_uobject *user = CONTAINER(node, struct ib_uobject, list);
	void *object, *used = walk->used;

	walk->node = node;
	walk->now->users_counted = node == walk->head;
	if (!node || node == walk->head)
		return 1;
	object = BPF_CORE_READ(user, object);
#define USES(type, member) (BPF_CORE_READ((struct type *)object, member) == used)
	switch (BPF_CORE_READ(user, uapi_object, id)) {
	case UVERBS_OBJECT_QP:
		walk->now->users[UVERBS_OBJECT_QP] +=
			USES(ib_qp, pd) || USES(ib_qp, send_cq) || USES(ib_qp, recv_cq) || USES(ib_qp, srq);
		break;
	case UVERBS_OBJECT_SRQ:
		walk->now->users[UVERBS_OBJECT_SRQ] += USES(ib_srq, pd);
		break;
	case UVERBS_OBJECT_AH:
		walk->now->users[UVERBS_OBJECT_AH] += USES(ib_ah, pd);
		break;
	case UVERBS_OBJECT_MR:
		walk->now->users[UVERBS_OBJECT_MR] += USES(ib_mr, pd);
		break;
	case UVERBS_OBJECT_MW:
		walk->now->users[UVERBS_OBJECT_MW] += USES(ib_mw, pd);
		break;
	}
	return 0;
}

static __always_inline bool destroys_a_parent(const struct command *command)
{
	if (command->route == ROUTE_COMMAND)
		return command->method == IB_USER_VERBS_CMD_DEALLOC_PD ||
		       command->method == IB_USER_VERBS_CMD_DESTROY_CQ ||
		       command->method == IB_USER_VERBS_CMD_DESTROY_SRQ;
	return (command->object == UVERBS_OBJECT_PD && command->method == UVERBS_METHOD_PD_DESTROY) ||
	       (command->object == UVERBS_OBJECT_CQ && command->method == UVERBS_METHOD_CQ_DESTROY) ||
	       (command->object == UVERBS_OBJECT_SRQ && command->method == UVERBS_METHOD_SRQ_DESTROY);
}

static __noinline void read_users(struct call *call, struct ib_uverbs_file *file)
{
	struct list_head *head = __builtin_preserve_access_index(&file->uobjects);
	__u32 type = call->command.route == ROUTE_METHOD ? call->command.object :
		     call->command.method == IB_USER_VERBS_CMD_DEALLOC_PD ? UVERBS_OBJECT_PD :
		     call->command.method == IB_USER_VERBS_CMD_DESTROY_CQ ? UVERBS_OBJECT_CQ : UVERBS_OBJECT_SRQ;
	struct user_walk walk = { &call->circumstances, head, head, object_of_handle(file, call->handle, type) };

	if (walk.used)
		bpf_loop(MAX_OBJECTS, count_user, &walk, 0);
}

static __noinline void read_circumstances(struct call *call, struct ib_uverbs_file *file)
{
	read_process(call);
	if (call->result == -EAGAIN)
		read_cgroup_limits(&call->circumstances, BPF_CORE_READ(file, device, ib_dev));
	if (destroys_a_parent(&call->command))
		read_users(call, file);
}
