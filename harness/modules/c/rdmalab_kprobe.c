// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Stands in for bpf_override_return on kernels that lack it. A BPF program decides at each call,
 * and this module only makes the function return. Each probe belongs to an open file, so none
 * outlives the agent.
 */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/ftrace.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/syscall.h>

#include "kprobe_records.h"

struct probe {
	struct kprobe kprobe;
	struct kprobe_request request;
	struct bpf_prog *program;
};

/* BPF has no atomic fetch before Linux 5.12, so a fault's counts are kept under this. */
static DEFINE_RAW_SPINLOCK(counting);

#ifdef CONFIG_X86
static noinline notrace void just_return(void)
{
	barrier();
}
#define RETURN_ADDRESS(regs) regs_get_kernel_stack_nth(regs, 0)
#define RESUME_ADDRESS(regs) ((unsigned long)just_return)
#else
#define RETURN_ADDRESS(regs) procedure_link_pointer(regs)
#define RESUME_ADDRESS(regs) procedure_link_pointer(regs)
#endif

static int decide(struct kprobe *kprobe, struct pt_regs *regs)
{
	struct probe *probe = container_of(kprobe, struct probe, kprobe);
	struct {
		struct kprobe_call call;
		struct pt_regs regs;
	} context;
	u32 verdict;

	/*
	 * An interrupt on top of the workload's thread may be serving a bystander. On x86 the
	 * breakpoint itself counts as an NMI and as one hard interrupt.
	 */
	if (in_serving_softirq() || hardirq_count() > (in_nmi() ? HARDIRQ_OFFSET : 0) ||
	    !object_is_on_stack((void *)kernel_stack_pointer(regs)))
		return 0;
	context.regs = *regs;
	/* A breakpoint leaves the address inside its instruction, from where no stack unwinds. */
	if (!kprobe_ftrace(kprobe))
		instruction_pointer_set(&context.regs, (unsigned long)kprobe->addr);
	context.call = (struct kprobe_call){
		.address = probe->request.address,
		.return_address = RETURN_ADDRESS(regs),
		.argument = regs_get_kernel_argument(regs, probe->request.argument),
		.system_call = syscall_get_nr(current, task_pt_regs(current)),
	};
	rcu_read_lock();
	if (!probe->request.is_hot)
		raw_spin_lock(&counting);
	verdict = bpf_prog_run_pin_on_cpu(probe->program, &context.regs);
	if (!probe->request.is_hot)
		raw_spin_unlock(&counting);
	rcu_read_unlock();
	if (!verdict)
		return 0;
	regs_set_return_value(regs, (s32)(verdict ^ KPROBE_RETURN_NOW));
	instruction_pointer_set(regs, RESUME_ADDRESS(regs));
	return 1;
}

/* A probe that has one is never turned into a jump, which would ignore a changed address. */
static void keep_unoptimised(struct kprobe *kprobe, struct pt_regs *regs, unsigned long flags)
{
}

static int place(struct probe *probe, void *address)
{
	probe->kprobe = (struct kprobe){
		.addr = address,
		.pre_handler = decide,
		.post_handler = keep_unoptimised,
	};
	return register_kprobe(&probe->kprobe);
}

/*
 * The instruction after the function's ftrace call, or null if it has none. A tracer's trampoline
 * or return probe has run by then, so it sees an injected return as it does a natural one.
 */
#ifdef CONFIG_ARM64
#define MOV_X9_LR 0xaa1e03e9
#define KPROBE_BREAK 0xd4200080
#define NOP 0xd503201f
#define IS_BL(instruction) ((instruction) >> 26 == 0x25)

/*
 * A function starts with a landing pad if the kernel uses BTI, a copy of the link register, and
 * the call or a NOP. A kprobe never uses ftrace here, and may have replaced the first instruction.
 */
static void *after_ftrace(void *function)
{
	__le32 code[3];
	unsigned int at;

	if (copy_from_kernel_nofault(code, function, sizeof(code)))
		return NULL;
	for (at = 1; at < ARRAY_SIZE(code); at++) {
		u32 before = le32_to_cpu(code[at - 1]), call = le32_to_cpu(code[at]);

		if ((before == MOV_X9_LR || before == KPROBE_BREAK) && (call == NOP || IS_BL(call)))
			return function + (at + 1) * sizeof(*code);
	}
	return NULL;
}
#else
static void *after_ftrace(void *function)
{
	struct kprobe scout = { .addr = function, .flags = KPROBE_FLAG_DISABLED };
	void *next;

	if (register_kprobe(&scout))
		return NULL;
	next = kprobe_ftrace(&scout) ? (void *)scout.addr + MCOUNT_INSN_SIZE : NULL;
	unregister_kprobe(&scout);
	return next;
}
#endif

static int arm(struct probe *probe)
{
	void *function = (void *)probe->request.address;
	void *next = probe->request.is_hot ? NULL : after_ftrace(function);

	return place(probe, next ?: function);
}

static ssize_t add_probe(struct file *file, const char __user *bytes, size_t length, loff_t *at)
{
	static DEFINE_MUTEX(adding);
	struct probe *probe = file->private_data;
	int error = -EINVAL;

	mutex_lock(&adding);
	if (probe->program || length != sizeof(probe->request) ||
	    copy_from_user(&probe->request, bytes, length))
		goto out;
	probe->program = bpf_prog_get_type_dev(probe->request.program, BPF_PROG_TYPE_KPROBE, false);
	error = IS_ERR(probe->program) ? PTR_ERR(probe->program) : arm(probe);
	if (error && !IS_ERR(probe->program))
		bpf_prog_put(probe->program);
	if (error)
		probe->program = NULL;
out:
	mutex_unlock(&adding);
	return error ?: length;
}

static int open_probe(struct inode *inode, struct file *file)
{
	/* Whoever can change a function's result could as well load a module. */
	if (!capable(CAP_SYS_MODULE))
		return -EPERM;
	file->private_data = kzalloc(sizeof(struct probe), GFP_KERNEL);
	return file->private_data ? 0 : -ENOMEM;
}

static int close_probe(struct inode *inode, struct file *file)
{
	struct probe *probe = file->private_data;

	if (probe->program) {
		unregister_kprobe(&probe->kprobe);
		bpf_prog_put(probe->program);
	}
	kfree(probe);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = open_probe,
	.write = add_probe,
	.release = close_probe,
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
	/* A preempted task may still be on its way out through this module. */
	synchronize_rcu_tasks();
}

module_init(start);
module_exit(stop);
MODULE_DESCRIPTION("Makes kernel functions return early, for rdmalab");
MODULE_LICENSE("Dual MIT/GPL");
