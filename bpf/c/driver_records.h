/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the programs that look inside a driver share with user space. */
#pragma once
#include <linux/types.h>

#define DEVICE_WORDS 4096

struct device_copy {
	/* How many bytes to copy. It is zero once they have been. */
	__u64 wanted;
	/* Where the driver's device has its `struct device`. */
	__u64 member_offset;
	__s32 words[DEVICE_WORDS];
};
