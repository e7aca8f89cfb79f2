// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The injector as the kprobe module runs it: in task context only, and under a lock. */

/* So it needs no atomic fetch, which came in Linux 5.12. */
#define FETCH_AND_ADD(count, more) ({ __typeof__(*(count)) old = *(count); *(count) += (more); old; })

#include "inject_decide.h"

SEC("kprobe")
int inject_module(void *ctx)
{
	struct kprobe_call call;
	struct hit hit = { .ctx = ctx, .task = (void *)bpf_get_current_task(), .call = &call };
	__s64 value = 0;

	read_call(ctx, &call);
	hit.address = call.address;
	hit.system_call = call.system_call;
	return decide(&hit, &value) ? (__u32)value ^ KPROBE_RETURN_NOW : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
