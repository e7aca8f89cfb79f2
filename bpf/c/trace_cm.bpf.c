// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The system calls of rdma_ucm. Its types are in another module's BTF, hence another object. No
 * driver needs this module, so it can be unloaded at any time, and only kprobes allow that.
 */
#define BY_KPROBES
#define MAX_ENTRIES 4096
#include "trace_cm_request.h"
#include "trace_device.h"
#include "trace_entry.h"

#define MAX_IDS 4096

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
	walk.id = read_cm_write(call, opened, arguments[1]);
	bpf_loop(walk.id == -1 ? 0 : MAX_IDS, find_device, &walk, 0);
	describe_device(call, walk.device);
	return finish_report(thread);
}

EXIT(cm_write_exit, ucma_write, 4)
{
	LEAVE_IF_HEALTHY(arguments[4] == arguments[2]);
	return report_cm_write(arguments);
}

EXIT(cm_open_exit, ucma_open, 2)
{
	struct thread *thread;

	describe_job();
	LEAVE_IF_HEALTHY(!(int)arguments[2]);
	thread = begin_report((int)arguments[2]);
	if (!thread)
		return 0;
	thread->call.command.route = ROUTE_CM_OPEN;
	return finish_report(thread);
}
