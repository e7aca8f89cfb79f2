/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Tells a task's own work in the kernel from an interrupt that it was only running under. */
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

#define PF_EXITING 0x4

/*
 * The system call that a task is in, or -1 if an interrupt or an exception entered the kernel.
 * `user` is the address of its struct pt_regs, which has kept this layout on every kernel.
 */
static __always_inline __s64 system_call_of(__u64 user)
{
#ifdef __TARGET_ARCH_arm64
	const int SYSCALLNO = 35;
	__s32 number = 0;

	bpf_probe_read_kernel(&number, sizeof(number), (__u64 *)user + SYSCALLNO);
#else
	const int ORIG_AX = 15;
	__s64 number = 0;

	bpf_probe_read_kernel(&number, sizeof(number), (__u64 *)user + ORIG_AX);
#endif
	return number;
}

/*
 * An interrupt of kernel code runs on a stack of its own. On x86 one of user code runs on the
 * task's stack, and so do the softirqs after it. A task that exits never returns to user code.
 */
static __always_inline bool is_own_work(__u64 user, unsigned int task_flags)
{
	return system_call_of(user) != -1 || task_flags & PF_EXITING;
}
