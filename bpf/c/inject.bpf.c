// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Makes kernel functions return early, for the processes of one cgroup. */

#include "inject_decide.h"
#include "user_entry.h"

/*
 * An interrupt or softirq on top of the workload's thread may be serving a bystander. A probe's
 * context lies on the stack of the code that hit it.
 */
static __always_inline bool in_task(void *ctx, struct task_struct *task, __u64 top)
{
	__u64 here = address_of(ctx);

	return here >= (__u64)BPF_CORE_READ(task, stack) && here < top &&
	       is_own_work(top, BPF_CORE_READ(task, flags));
}

static __always_inline bool fails(void *ctx, struct kprobe_call *call, __s64 *value)
{
	struct task_struct *task = bpf_get_current_task_btf();
	__u64 user = address_of((void *)bpf_task_pt_regs(task));
	struct hit hit = {
		.ctx = ctx,
		.task = task,
		.call = call,
		.address = bpf_get_func_ip(ctx),
		.system_call = system_call_of(user),
	};

	return in_task(ctx, task, user) && decide(&hit, value);
}

SEC("kprobe")
int inject_override(__u64 *ctx)
{
	struct kprobe_call call = {};
	__s64 value = 0;

#ifdef __TARGET_ARCH_arm64
	call.return_address = ctx[30];
#else
	bpf_probe_read_kernel(&call.return_address, sizeof(__u64), (void *)ctx[19]);
#endif
	if (fails(ctx, &call, &value))
		bpf_override_return((void *)ctx, value);
	return 0;
}

/* Loaded as fmod_ret, which aya's parser has no section name for. */
SEC("fexit/site")
long inject_fmod_ret(void *ctx)
{
	__s64 value = 0;

	return fails(ctx, NULL, &value) ? value : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
