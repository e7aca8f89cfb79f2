/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the allocation watcher shares with user space. */
#pragma once

#include <linux/types.h>

#define ALLOCATION_STACK_DEPTH 32
/* A compiler can split a function into several symbols. */
#define ALLOCATION_SYMBOLS 4
#define ALLOCATION_PAGE_SHIFT 12

enum allocation_mode {
	ALLOCATION_IGNORE,
	/* Report each request. */
	ALLOCATION_LIST,
	ALLOCATION_FAIL_ONCE,
	ALLOCATION_FAIL_ONWARDS,
	ALLOCATION_KILL,
	/* The chosen request is a copy to or from user space. */
	ALLOCATION_FAIL_COPY,
};

struct allocation_extent {
	__u64 start;
	__u64 end;
};

/*
 * A request is one call out of the RDMA modules that allocates. It may take many allocations, as
 * vmalloc does, and they fail together so that the allocator's own fallbacks cannot hide the fault.
 */
struct allocation_rule {
	__u64 cgroup_id;
	__u64 mode;
	/* Where `flags` is in struct task_struct. */
	__u64 task_flags_offset;
	/* The `nth` request that `site` makes by calling `callee` is chosen. */
	struct allocation_extent site[ALLOCATION_SYMBOLS];
	struct allocation_extent callee[ALLOCATION_SYMBOLS];
	__u64 nth;
	__u64 matches;
	/* The RDMA frames of the latest request, hashed, and whether it fails. */
	__u64 chain;
	__u64 failing;
	/* When the first allocation failed, and how many have. */
	__u64 since_ns;
	__u64 failures;
	/* Records that found no room. */
	__u64 dropped;
};

struct allocation_record {
	__u64 time_ns;
	__u64 bytes;
	__u64 is_copy;
	/* Ends at the first zero. */
	__u64 stack[ALLOCATION_STACK_DEPTH];
};
