// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The system calls of ib_uverbs. An fexit program sees the arguments, then the result. */
#include "trace_evidence.h"
#include "trace_finish.h"
#include "trace_probes.h"

static __always_inline int report(__u64 *arguments, long result, enum route route)
{
	struct thread *thread = begin_report(result);
	struct ib_uverbs_file *file;

	if (!thread)
		return 0;
	file = BPF_CORE_READ((struct file *)arguments[0], private_data);
	thread->call.file = (__u64)file;
	thread->call.command.route = route;
	if (route == ROUTE_METHOD)
		read_ioctl(&thread->call, arguments[2]);
	else if (route == ROUTE_COMMAND)
		read_write(&thread->call, arguments[1]);
	describe_device(&thread->call, BPF_CORE_READ(file, device, ib_dev));
	if (result && route != ROUTE_MMAP)
		read_circumstances(&thread->call, file);
	return finish_report(thread);
}

/* Out of line, so that a successful call saves no registers for them. */
static __noinline int report_ioctl(__u64 *arguments)
{
	return report(arguments, arguments[3], ROUTE_METHOD);
}

static __noinline int report_write(__u64 *arguments)
{
	return report(arguments, write_result(arguments[4], arguments[2]), ROUTE_COMMAND);
}

static __noinline int report_mmap(__u64 *arguments)
{
	return report(arguments, (int)arguments[2], ROUTE_MMAP);
}

/* The file is not yet made, or already freed, so the device comes from the inode. */
static __always_inline int report_file(__u64 *arguments, enum route route)
{
	struct cdev *node = BPF_CORE_READ((struct inode *)arguments[0], i_cdev);
	struct ib_uverbs_device *device = CONTAINER(node, struct ib_uverbs_device, cdev);
	struct thread *thread = begin_report((int)arguments[2]);

	if (!thread)
		return 0;
	thread->call.file = (__u64)BPF_CORE_READ((struct file *)arguments[1], private_data);
	thread->call.command.route = route;
	describe_device(&thread->call, BPF_CORE_READ(device, ib_dev));
	return finish_report(thread);
}

/* An event file's state starts with its uobject. */
static __noinline int report_event_read(__u64 *arguments, enum route route)
{
	struct file *opened = (struct file *)arguments[0];
	struct ib_uobject *events = BPF_CORE_READ(opened, private_data);
	long result = arguments[4];
	struct thread *thread;

	/* Polling an empty queue is no failure, and too frequent to report as a benign one. */
	if (result > 0 || (result == -EAGAIN && BPF_CORE_READ(opened, f_flags) & O_NONBLOCK))
		result = 0;
	LEAVE_IF_HEALTHY(!result);
	thread = begin_report(result);
	if (!thread)
		return 0;
	thread->call.command.route = route;
	describe_device(&thread->call, BPF_CORE_READ(events, ufile, device, ib_dev));
	return finish_report(thread);
}

SEC("fexit/ib_uverbs_comp_event_read")
int cq_event_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY((long)arguments[4] > 0);
	return report_event_read(arguments, ROUTE_CQ_EVENT);
}

SEC("fexit/ib_uverbs_async_event_read")
int async_exit(__u64 *arguments)
{
	return report_event_read(arguments, ROUTE_ASYNC_EVENT);
}

SEC("fexit/ib_uverbs_ioctl")
int ioctl_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY(!arguments[3]);
	return report_ioctl(arguments);
}

SEC("fexit/ib_uverbs_write")
int write_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY(arguments[4] == arguments[2]);
	return report_write(arguments);
}

SEC("fexit/ib_uverbs_mmap")
int mmap_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY(!(int)arguments[2]);
	return report_mmap(arguments);
}

SEC("fexit/ib_uverbs_open")
int open_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY(!(int)arguments[2]);
	return report_file(arguments, ROUTE_OPEN);
}

SEC("fexit/ib_uverbs_close")
int close_exit(__u64 *arguments)
{
	LEAVE_IF_HEALTHY(true);
	return report_file(arguments, ROUTE_CLOSE);
}

/* With a ledger, every call is reported, with the pages that its process had pinned before it. */
SEC("fentry/any")
int account(void *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u32 pid = bpf_get_current_pid_tgid() >> 32;
	struct thread *thread = claim_thread();
	struct activity none = {}, *activity;

	bpf_map_update_elem(&activities, &pid, &none, BPF_NOEXIST);
	activity = bpf_map_lookup_elem(&activities, &pid);
	if (!thread || !activity) {
		count_loss(LOSS_SUCCESS);
		return 0;
	}
	thread->started = __sync_fetch_and_add(&activity->started, 1) + 1;
	thread->call.flags = CALL_ACCOUNTED | (thread->started == activity->finished + 1 ? CALL_ALONE : 0);
	thread->call.pinned_before = BPF_CORE_READ(task, mm, pinned_vm.counter);
	return 0;
}
