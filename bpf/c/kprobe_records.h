/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the kprobe module shares with user space and with the BPF programs that it runs. */
#pragma once

#include <linux/types.h>

/* A program returns 0 to let the function run, or else the function's 32-bit result XOR this. */
#define KPROBE_RETURN_NOW 0x80000000U

/* Written once to the module's device. The probe lasts until that descriptor is closed. */
struct kprobe_request {
	__u64 address;
	__s32 program;
	/* Which of the function's arguments the program gets, from 0. */
	__u16 argument;
	/* The whole system calls it all the time, so it gets the cheapest probe and no lock. */
	__u16 is_hot;
};

/* Lies just before the registers that a program gets as its context. */
struct kprobe_call {
	__u64 address;
	__u64 return_address;
	__u64 argument;
	__s64 system_call;
};
