/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * EXIT(name, function, count) starts the program at the end of an entry function, which sees its
 * `count` arguments and then its result. It is an fexit, or with BY_KPROBES a kretprobe.
 */
#pragma once

#include "trace_finish.h"

#ifndef BY_KPROBES

#define EXIT(name, function, count) SEC("fexit/" #function) int name(__u64 *arguments)

#else

static __always_inline int keep_arguments(__u64 *registers, __u32 flag)
{
	struct entry entry = { { registers[ARG1], registers[ARG2], registers[ARG3] }, registers[SP] };

	bpf_map_update_elem(&entries, &(__u32){ bpf_get_current_pid_tgid() | flag }, &entry, BPF_ANY);
	return 0;
}

static __always_inline bool take_arguments(struct entry *entry, __u32 flag)
{
	__u32 key = bpf_get_current_pid_tgid() | flag;
	struct entry *kept = bpf_map_lookup_elem(&entries, &key);

	if (!kept)
		return false;
	*entry = *kept;
	bpf_map_delete_elem(&entries, &key);
	return true;
}

/* A failure whose arguments were not kept can only be counted. */
static __always_inline int count_unseen(long result)
{
	if (is_errno(result)) {
		count_loss(LOSS_FAILURE);
		count_loss(LOSS_UNLABELLED);
	}
	return 0;
}

SEC("kprobe") int on_entry(__u64 *r) { return keep_arguments(r, 0); }
SEC("kprobe") int on_cm_entry(__u64 *r) { return keep_arguments(r, 0); }
SEC("kprobe") int on_accounted_entry(__u64 *r) { return keep_arguments(r, 0) + account_call(); }

#define EXIT(name, function, count) \
	static __always_inline int name##_body(__u64 *arguments); \
	SEC("kretprobe") int name(__u64 *registers) \
	{ \
		struct entry entry; \
		if (!take_arguments(&entry, 0)) \
			return count_unseen(registers[RESULT]); \
		entry.arguments[count] = registers[RESULT]; \
		return name##_body(entry.arguments); \
	} \
	static __always_inline int name##_body(__u64 *arguments)

#endif
