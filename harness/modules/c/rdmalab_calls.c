// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Lists the places from which the RDMA modules call any function, and holds a CPU just after one of
 * those calls. It is only for the lab's guests: it traces every function, and a hold is counted in
 * turns of the emulator, which runs the other CPU whenever this one pauses.
 */
#include <linux/ftrace.h>
#include <linux/hash.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>
#include <linux/wait.h>

#define MOST_RANGES 16
#define TABLE_BITS 14
/* Half of the table, so that a search always ends. */
#define MOST_CALLS (1 << (TABLE_BITS - 1))
#define HOLD_TURNS 2000
#define NOT_HELD (-1)

/* The agent's `probes/calls.rs` has the same order. */
enum command { ADD_RANGE, TRACE, ARM, OPEN, CLOSE, AWAIT_HOLD };

struct request {
	u64 command, first, second;
};

static struct {
	unsigned long start, end;
} ranges[MOST_RANGES];
static unsigned int range_count;

static unsigned long table[1 << TABLE_BITS];
static struct {
	u64 site, callee;
} calls[MOST_CALLS];
static atomic_t call_count;

static bool is_tracing, is_listing, is_open, is_over;
static struct kprobe hold;
static atomic_t held_cpu;
static DECLARE_WAIT_QUEUE_HEAD(intruders);

static void notrace note_call(unsigned long callee, unsigned long site, struct ftrace_ops *ops,
			      struct ftrace_regs *regs)
{
	unsigned int at;

	if (!READ_ONCE(is_listing))
		return;
	for (at = 0; at < range_count && (site < ranges[at].start || site > ranges[at].end); at++)
		;
	if (at == range_count || atomic_read(&call_count) >= MOST_CALLS)
		return;
	for (at = hash_long(site, TABLE_BITS);; at = (at + 1) % ARRAY_SIZE(table)) {
		unsigned long found = cmpxchg(&table[at], 0, site);

		if (found == site)
			return;
		if (!found)
			break;
	}
	at = atomic_fetch_inc(&call_count);
	if (at < MOST_CALLS) {
		calls[at].site = site;
		calls[at].callee = callee;
	}
}

static struct ftrace_ops tracing = { .func = note_call };

static int hold_cpu(struct kprobe *kprobe, struct pt_regs *regs)
{
	int turn;

	if (!READ_ONCE(is_open) || atomic_cmpxchg(&held_cpu, NOT_HELD, smp_processor_id()) != NOT_HELD)
		return 0;
	/* A breakpoint counts as an NMI, but no code of the RDMA modules holds the scheduler's locks. */
	lockdep_off();
	wake_up_all(&intruders);
	lockdep_on();
	for (turn = 0; turn < HOLD_TURNS; turn++)
		cpu_relax();
	return 0;
}

/* A probe that has one is never turned into a jump, which would take longer than the race. */
static void keep_unoptimised(struct kprobe *kprobe, struct pt_regs *regs, unsigned long flags)
{
}

static void close_window(void)
{
	WRITE_ONCE(is_listing, false);
	WRITE_ONCE(is_open, false);
	WRITE_ONCE(is_over, true);
	wake_up_all(&intruders);
	if (hold.addr)
		unregister_kprobe(&hold);
	hold.addr = NULL;
}

static int arm(unsigned long address)
{
	int error;

	close_window();
	memset(table, 0, sizeof(table));
	atomic_set(&call_count, 0);
	atomic_set(&held_cpu, NOT_HELD);
	WRITE_ONCE(is_over, false);
	if (!address)
		return 0;
	hold = (struct kprobe){
		.addr = (void *)address,
		.pre_handler = hold_cpu,
		.post_handler = keep_unoptimised,
	};
	error = register_kprobe(&hold);
	if (error)
		hold.addr = NULL;
	return error;
}

/* Succeeds once a CPU other than the caller's is held. */
static int await_hold(void)
{
	int cpu, error = wait_event_killable(intruders, atomic_read(&held_cpu) != NOT_HELD || READ_ONCE(is_over));

	cpu = atomic_read(&held_cpu);
	return error ?: (cpu == NOT_HELD || cpu == raw_smp_processor_id() ? -ENOENT : 0);
}

static int obey(struct request *request)
{
	int error;

	switch (request->command) {
	case ADD_RANGE:
		if (range_count == MOST_RANGES)
			return -ENOSPC;
		ranges[range_count].start = request->first;
		ranges[range_count++].end = request->second;
		return 0;
	case TRACE:
		error = is_tracing ? 0 : register_ftrace_function(&tracing);
		is_tracing = !error;
		return error;
	case ARM:
		return arm(request->first);
	case OPEN:
		WRITE_ONCE(is_listing, !hold.addr);
		WRITE_ONCE(is_open, true);
		return 0;
	case CLOSE:
		close_window();
		return 0;
	case AWAIT_HOLD:
		return await_hold();
	}
	return -EINVAL;
}

static ssize_t take_request(struct file *file, const char __user *bytes, size_t length, loff_t *at)
{
	struct request request;

	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	if (length != sizeof(request) || copy_from_user(&request, bytes, length))
		return -EINVAL;
	return obey(&request) ?: length;
}

static ssize_t give_calls(struct file *file, char __user *bytes, size_t length, loff_t *at)
{
	return simple_read_from_buffer(bytes, length, at, calls,
				       min(atomic_read(&call_count), MOST_CALLS) * sizeof(*calls));
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.write = take_request,
	.read = give_calls,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &operations,
	.mode = 0600,
};

static int __init start(void)
{
	return misc_register(&device);
}

static void __exit stop(void)
{
	misc_deregister(&device);
	close_window();
	if (is_tracing)
		unregister_ftrace_function(&tracing);
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Lists and holds the calls of the RDMA modules, for rdmalab");
MODULE_LICENSE("Dual MIT/GPL");
