// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The system calls of ib_uverbs. An fexit program sees the arguments, then the result. */
#include "trace_device.h"
#include "trace_entry.h"
#include "trace_objects.h"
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
	long result = event_read_result(arguments[4], opened);
	struct thread *thread;

	LEAVE_IF_HEALTHY(!result);
	thread = begin_report(result);
	if (!thread)
		return 0;
	thread->call.command.route = route;
	describe_device(&thread->call, BPF_CORE_READ(events, ufile, device, ib_dev));
	return finish_report(thread);
}

EXIT(cq_event_exit, ib_uverbs_comp_event_read, 4)
{
	LEAVE_IF_HEALTHY((long)arguments[4] > 0);
	return report_event_read(arguments, ROUTE_CQ_EVENT);
}

EXIT(async_exit, ib_uverbs_async_event_read, 4)
{
	return report_event_read(arguments, ROUTE_ASYNC_EVENT);
}

EXIT(ioctl_exit, ib_uverbs_ioctl, 3)
{
	LEAVE_IF_HEALTHY(!arguments[3]);
	return report_ioctl(arguments);
}

EXIT(write_exit, ib_uverbs_write, 4)
{
	LEAVE_IF_HEALTHY(arguments[4] == arguments[2]);
	return report_write(arguments);
}

EXIT(mmap_exit, ib_uverbs_mmap, 2)
{
	LEAVE_IF_HEALTHY(!(int)arguments[2]);
	return report_mmap(arguments);
}

EXIT(open_exit, ib_uverbs_open, 2)
{
	describe_job();
	report_this_call();
	return report_file(arguments, ROUTE_OPEN);
}

EXIT(close_exit, ib_uverbs_close, 2)
{
	report_close();
	LEAVE_IF_HEALTHY(true);
	return report_file(arguments, ROUTE_CLOSE);
}

SEC("fentry/any")
int account(void *arguments)
{
	return account_call();
}

SEC("fexit/ib_modify_qp_is_ok")
int on_qp_transition(__u64 *arguments)
{
	return (__u8)arguments[4] ? 0 : note_refused_transition(arguments, (__u64)arguments);
}
