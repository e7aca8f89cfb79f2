/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* For the programs that the kprobe module runs. */
#pragma once

#include "kprobe_records.h"

/* The verifier allows no arithmetic between pointers, but a copy is a plain number. */
static __always_inline __u64 address_of(const void *pointer)
{
	__u64 address = 0;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

static __always_inline void read_call(void *ctx, struct kprobe_call *call)
{
	bpf_probe_read_kernel(call, sizeof(*call), (void *)(address_of(ctx) - sizeof(*call)));
}

/*
 * Fills `depth` frames. `call` is null unless a kprobe runs the program. That comes before
 * a function has made its frame, so unwinding by frame pointer can miss the direct caller.
 */
static __always_inline void read_stack(void *ctx, struct kprobe_call *call, __u64 *stack, int depth)
{
	bpf_get_stack(ctx, stack, depth * sizeof(*stack), 0);
	if (!call || stack[1] == call->return_address)
		return;
	bpf_get_stack(ctx, stack + 1, (depth - 1) * sizeof(*stack), 0);
	stack[1] = call->return_address;
}
