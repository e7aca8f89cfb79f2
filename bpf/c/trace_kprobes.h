/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The system calls of ib_uverbs and rdma_ucm where fexit cannot hook them. A kprobe keeps the
 * arguments, and a kretprobe reports. Nothing here reads a type that a module defines.
 */
#pragma once

#define BY_KPROBES
#include "trace_cm_request.h"
#include "trace_entry.h"
#include "trace_evidence.h"
#include "trace_probes.h"

/* The transition check runs inside a system call, so its arguments need a key of their own. */
#define NESTED (1u << 31)

static __always_inline void name_device(struct call *call, struct file *opened)
{
	struct device_node *node = bpf_map_lookup_elem(&nodes, &(__u32){ BPF_CORE_READ(opened, f_inode, i_rdev) });

	if (node) {
		call->device_index = node->index;
		__builtin_memcpy(call->device, node->name, DEVICE_NAME_BYTES);
	}
}

#define WITH_THREAD(statement) \
	struct thread *thread = current_thread(false); \
	if (thread) \
		statement; \
	return 0

APART int read_method(__u64 address) { WITH_THREAD(read_ioctl(&thread->call, address)); }
APART int read_written_command(__u64 address) { WITH_THREAD(read_write(&thread->call, address)); }
APART int read_process_state(void) { WITH_THREAD(read_process(&thread->call)); }
APART int finish(void) { WITH_THREAD(finish_report(thread)); }

/* `route` is a constant, so each program keeps only its own branches. */
static __always_inline int leave(long result, enum route route)
{
	bool has_inode = route == ROUTE_OPEN || route == ROUTE_CLOSE || route == ROUTE_CM_OPEN;
	struct thread *thread;
	struct file *opened;
	struct entry entry;

	if (!take_arguments(&entry, 0))
		return count_unseen(result);
	opened = (struct file *)entry.arguments[has_inode];
	if (route == ROUTE_COMMAND || route == ROUTE_CM)
		result = write_result(result, entry.arguments[2]);
	else if (route == ROUTE_CQ_EVENT || route == ROUTE_ASYNC_EVENT)
		result = event_read_result(result, opened);
	else if (route == ROUTE_OPEN || route == ROUTE_CM_OPEN)
		describe_job();
	if (route == ROUTE_OPEN)
		report_this_call();
	else if (route == ROUTE_CLOSE)
		report_close();
	LEAVE_IF_HEALTHY(!result);
	thread = begin_report(result);
	if (!thread)
		return 0;
	thread->call.file = (__u64)BPF_CORE_READ(opened, private_data);
	thread->call.command.route = route;
	name_device(&thread->call, opened);
	if (route == ROUTE_METHOD)
		read_method(entry.arguments[2]);
	else if (route == ROUTE_COMMAND)
		read_written_command(entry.arguments[1]);
	else if (route == ROUTE_CM)
		read_cm_write(&thread->call, opened, entry.arguments[1]);
	if (result && (route == ROUTE_METHOD || route == ROUTE_COMMAND))
		read_process_state();
	return finish();
}

SEC("kretprobe") int ioctl_exit(__u64 *r) { return leave(r[RESULT], ROUTE_METHOD); }
SEC("kretprobe") int write_exit(__u64 *r) { return leave(r[RESULT], ROUTE_COMMAND); }
SEC("kretprobe") int mmap_exit(__u64 *r) { return leave((int)r[RESULT], ROUTE_MMAP); }
SEC("kretprobe") int open_exit(__u64 *r) { return leave((int)r[RESULT], ROUTE_OPEN); }
SEC("kretprobe") int close_exit(__u64 *r) { return leave((int)r[RESULT], ROUTE_CLOSE); }
SEC("kretprobe") int cq_event_exit(__u64 *r) { return leave(r[RESULT], ROUTE_CQ_EVENT); }
SEC("kretprobe") int async_exit(__u64 *r) { return leave(r[RESULT], ROUTE_ASYNC_EVENT); }
SEC("kretprobe") int cm_write_exit(__u64 *r) { return leave(r[RESULT], ROUTE_CM); }
SEC("kretprobe") int cm_open_exit(__u64 *r) { return leave((int)r[RESULT], ROUTE_CM_OPEN); }

SEC("kprobe") int on_qp_check(__u64 *r) { return keep_arguments(r, NESTED); }

SEC("kretprobe")
int qp_check_exit(__u64 *registers)
{
	struct entry entry;

	if (!take_arguments(&entry, NESTED) || (__u8)registers[RESULT])
		return 0;
	return note_refused_transition(entry.arguments, entry.sp);
}
