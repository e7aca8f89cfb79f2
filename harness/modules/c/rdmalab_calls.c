// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Lists the places from which the RDMA modules call any function, and holds a CPU just after one of
 * those calls. It is only for the lab's guests: a hold is counted in turns of the emulator,
 * which runs the other CPU whenever this one pauses.
 */
#include <linux/ftrace.h>
#include <linux/hash.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>
#include <linux/version.h>
#include <linux/wait.h>

#define MOST_RANGES 16
#define TABLE_BITS 15
/* Half of the table, so that a search always ends. */
#define MOST_CALLS (1 << (TABLE_BITS - 1))
#define HOLD_TURNS 400
#define MOST_MOVES 16
#define NOT_HELD (-1)

/* The agent's `probes/calls.rs` has the same order. */
enum command { ADD_RANGE, TRACE, ARM, OPEN, CLOSE, AWAIT_HOLD, TAKE_WORK };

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
static struct task_struct *held_task;
static DECLARE_WAIT_QUEUE_HEAD(intruders);

static bool notrace __no_sanitize_address is_new(unsigned long address)
{
	unsigned int at;

	for (at = hash_long(address, TABLE_BITS);; at = (at + 1) % ARRAY_SIZE(table)) {
		unsigned long found = cmpxchg(&table[at], 0, address);

		if (!found || found == address)
			return !found;
	}
}

static void notrace __no_sanitize_address note_call(unsigned long callee, unsigned long site, struct ftrace_ops *ops,
						    struct ftrace_regs *regs)
{
	unsigned int at;

	if (!READ_ONCE(is_listing))
		return;
	for (at = 0; at < range_count && (site < ranges[at].start || site > ranges[at].end); at++)
		;
	if (at == range_count || atomic_read(&call_count) >= MOST_CALLS || !is_new(site))
		return;
	at = atomic_fetch_inc(&call_count);
	if (at < MOST_CALLS) {
		calls[at].site = site;
		calls[at].callee = callee;
	}
}

static struct ftrace_ops tracing = { .func = note_call };

#if defined(CONFIG_X86_64) && LINUX_VERSION_CODE >= KERNEL_VERSION(5, 18, 0)
#define CALL 0xe8
#define JUMP 0xe9
#define FILTER_BATCH 512

/* Whether a function that ftrace can trace seems to start here. One that it traces already starts with a call. */
static bool has_ftrace_site(unsigned long address, bool may_be_traced)
{
	static const u8 endbr[] = { 0xf3, 0x0f, 0x1e, 0xfa }, sealed[] = { 0x66, 0x0f, 0x1f, 0x00 };
	static const u8 nop[] = { 0x0f, 0x1f, 0x44, 0x00, 0x00 };
	u8 code[sizeof(endbr) + sizeof(nop)], *site = code;

	if (address % 16 || copy_from_kernel_nofault(code, (void *)address, sizeof(code)))
		return false;
	if (!memcmp(code, endbr, sizeof(endbr)) || !memcmp(code, sealed, sizeof(sealed)))
		site += sizeof(endbr);
	return !memcmp(site, nop, sizeof(nop)) || (may_be_traced && *site == CALL);
}

/* One wrong guess fails its whole batch, so a batch that fails is halved. */
static void add_to_filter(unsigned long *functions, unsigned int count)
{
	if (!count || !ftrace_set_filter_ips(&tracing, functions, count, 0, 0) || count == 1)
		return;
	add_to_filter(functions, count / 2);
	add_to_filter(functions + count / 2, count - count / 2);
}

/* Traces only the modules' own functions and those that they call directly. Tracing all would halve a guest's speed. */
static void choose_functions(void)
{
	static unsigned long batch[FILTER_BATCH];
	unsigned int range, count = 0, total = 0;
	unsigned long at, function;

	for (range = 0; range < range_count; range++)
		for (at = ranges[range].start; at <= ranges[range].end && total < MOST_CALLS; at++) {
			bool is_branch = *(u8 *)at == CALL || *(u8 *)at == JUMP;

			function = is_branch ? at + 5 + *(s32 *)(at + 1) : at;
			if (!has_ftrace_site(function, is_branch && *(u8 *)at == CALL) || !is_new(function))
				continue;
			batch[count++] = function;
			total++;
			if (count == FILTER_BATCH) {
				add_to_filter(batch, count);
				count = 0;
			}
		}
	add_to_filter(batch, count);
}
#else
static void choose_functions(void)
{
}
#endif

void rdmalab_hold(void);
void rdmalab_detour(void);

void rdmalab_hold(void)
{
	int turn;

	WRITE_ONCE(held_task, current);
	wake_up_all(&intruders);
	for (turn = 0; turn < HOLD_TURNS; turn++)
		cpu_relax();
	WRITE_ONCE(held_task, NULL);
}

#ifdef CONFIG_X86_64
/* Just after a call, only its result is in the registers that another call may change. */
asm(".pushsection .text\n"
    ".globl rdmalab_detour\n"
    ".type rdmalab_detour, @function\n"
    "rdmalab_detour:\n"
    "push %rbp; mov %rsp, %rbp; push %rax; push %rdx\n"
    "call rdmalab_hold\n"
    "pop %rdx; pop %rax; pop %rbp\n"
    ASM_RET
    ".size rdmalab_detour, . - rdmalab_detour\n"
    ".popsection");
#endif

static int hold_cpu(struct kprobe *kprobe, struct pt_regs *regs)
{
	if (!READ_ONCE(is_open) || atomic_cmpxchg(&held_cpu, NOT_HELD, smp_processor_id()) != NOT_HELD)
		return 0;
#ifdef CONFIG_X86_64
	/*
	 * A breakpoint counts as an NMI, so the other CPU would wait for this one at its first TLB flush.
	 * The held code therefore makes the call itself. The kernel leaves room for its return address.
	 */
	regs->sp -= sizeof(long);
	*(unsigned long *)regs->sp = (unsigned long)kprobe->addr;
	regs->ip = (unsigned long)rdmalab_detour;
	return 1;
#else
	rdmalab_hold();
	return 0;
#endif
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

/* One of the kernel's threads that waits for the held CPU, and may run on this one. */
static struct task_struct *get_waiting_thread(void)
{
	struct task_struct *task, *held = READ_ONCE(held_task), *found = NULL;

	rcu_read_lock();
	for_each_process(task)
		if (held && !found && task != held && task->flags & PF_KTHREAD && task_is_running(task) &&
		    task_cpu(task) == atomic_read(&held_cpu) && cpumask_test_cpu(raw_smp_processor_id(), task->cpus_ptr))
			found = get_task_struct(task);
	rcu_read_unlock();
	return found;
}

/* Runs those threads here. The scheduler would do the same, but only after the hold has ended. */
static void take_work(void)
{
	static cpumask_t allowed;
	struct task_struct *task;
	int turn;

	for (turn = 0; turn < MOST_MOVES && (task = get_waiting_thread()); turn++) {
		cpumask_copy(&allowed, task->cpus_ptr);
		set_cpus_allowed_ptr(task, cpumask_of(raw_smp_processor_id()));
		set_cpus_allowed_ptr(task, &allowed);
		put_task_struct(task);
		yield();
	}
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
		if (is_tracing)
			return 0;
		choose_functions();
		error = register_ftrace_function(&tracing);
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
	case TAKE_WORK:
		take_work();
		return 0;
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
